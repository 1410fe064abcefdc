from airflow.sdk.plugins_manager import AirflowPlugin


def shout(text):
    return text.upper()


class CompanyPlugin(AirflowPlugin):
    name = "company"
    macros = [shout]  # noqa: RUF012
