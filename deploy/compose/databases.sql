-- Run once, when the PostgreSQL volume is empty. Neither role can open the other's database.
\getenv airflow_password AIRFLOW_DATABASE_PASSWORD
\getenv warmfleet_password WARMFLEET_DATABASE_PASSWORD

CREATE ROLE airflow LOGIN PASSWORD :'airflow_password';
CREATE DATABASE airflow OWNER airflow;
CREATE ROLE warmfleet LOGIN PASSWORD :'warmfleet_password';
CREATE DATABASE warmfleet OWNER warmfleet;
REVOKE CONNECT ON DATABASE airflow, warmfleet FROM PUBLIC;
