BEGIN TRANSACTION;
CREATE TABLE warmfleet_controller (
	id TEXT NOT NULL, 
	boot BIGINT NOT NULL, 
	last_job BIGINT NOT NULL, 
	backends TEXT NOT NULL, 
	key_check TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_controller" VALUES('7af628c3',1,6,'local','9554312421b2a9ab647d460e612cbe8fcb12f78d');
CREATE TABLE warmfleet_definitions (
	digest TEXT NOT NULL, 
	body TEXT NOT NULL, 
	sealed TEXT, 
	uploads TEXT, 
	PRIMARY KEY (digest)
);
INSERT INTO "warmfleet_definitions" VALUES('9a5572f6e0005b710622aeefcba48f103ed1eb51','{"spec":{"run":"echo a line; echo kept > $WARMFLEET_OUTPUTS/file; echo ''{\"a\": 1}'' > $WARMFLEET_RESULT"}}',NULL,NULL);
INSERT INTO "warmfleet_definitions" VALUES('edb4b78e8a13950e39316dcc751a241f2e992755','{"spec":{"run":"exit 3"}}',NULL,NULL);
INSERT INTO "warmfleet_definitions" VALUES('dc3e30ede979d92717c8e49fe5688fabb1762536','{"spec":{"run":"echo $WARMFLEET_ITEM > $WARMFLEET_RESULT"},"batch":{"items":{"type":"upload","digest":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1"}}}',NULL,'a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1');
INSERT INTO "warmfleet_definitions" VALUES('61d427f95d7acd9c3997587f3fe4811486793643','{"spec":{"run":"echo \"[\\\"$(cat input/file)\\\", ${#KEY}]\" > $WARMFLEET_RESULT","file_mounts":{"input":{"type":"upload","digest":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06"}},"secrets":{"KEY":"***"}}}','gAAAAABrLgRQxvDFaw8AfX4VZOtQtzAlvm2poxXuntBic3LTQKOz_Q1xACK8qO59OhMJV6b0DpD6z39TcZoGrN-l7bE-NrUpPgadXY2_A_655BqyWWNgf5oHVRtK_o1a2jZpoz8EarDHXp-rpcOeQ7FY-1XzoSsracz7ya3cUywK6Ss4V-KN3yn5PlUG33qSOwHYyg64AeudvUUsxrJ2cRhijhbxn0Lv8lFMn4LVxpgWrC1KBliTAEykhXqULsmbzbsexT-0IG0fOBSEKPtpXZsZHpYRW-mU3ST9MiYtjh_uKSuTXOAeCkmHCqUen_hLp3Q5uQUSEd7HMqDb2RBJ8Z3y8fTNDKWMG1WatQEjpSlSXocK5MMPUL_VR_BOyJAWwrR4mSnejZG5','8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06');
CREATE TABLE warmfleet_ended_runs (
	"key" TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_ended_runs" VALUES('["recorded", "dag", "ended"]',0,1.79817787210270333287e+09);
CREATE TABLE warmfleet_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "warmfleet_fleets" VALUES('0e2600d2','pool','{"id":"0e2600d2","name":"pool","kind":"pool","created_at":1798177871.453765,"leased_at":1798177871.453765,"status":"NO_REPLICA","reason":"Scaled to zero.","wanted":2,"live":2,"ready_version":2,"last_replica":1,"ready_at":1798177871.822447}');
INSERT INTO "warmfleet_fleets" VALUES('42721769','service','{"id":"42721769","name":"service","kind":"service","created_at":1798177872.1322267,"leased_at":1798177872.1322267,"status":"NO_REPLICA","reason":"Scaled to zero; it wakes on the next request.","wanted":1,"live":1,"ready_version":1,"port":19163,"preview_port":19923,"ready_at":1798177873.1218677}');
CREATE TABLE warmfleet_jobs (
	id INTEGER NOT NULL, 
	digest TEXT NOT NULL, 
	pool_id TEXT NOT NULL, 
	pool TEXT, 
	name TEXT, 
	"key" TEXT, 
	request_id TEXT, 
	deployment TEXT, 
	dag_id TEXT, 
	run_id TEXT, 
	task_id TEXT, 
	map_index BIGINT, 
	parent_id BIGINT, 
	root_id BIGINT, 
	chunk BIGINT, 
	status TEXT NOT NULL, 
	ended_at DOUBLE, 
	outputs TEXT, 
	details TEXT NOT NULL, 
	result TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_jobs" VALUES(1,'9a5572f6e0005b710622aeefcba48f103ed1eb51','0e2600d2','pool',NULL,NULL,'504d382c8675e98543168a90dbbe42a0',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',1.79817787192237925524e+09,'8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06','{"id":1,"kind":"command","digest":"9a5572f6e0005b710622aeefcba48f103ed1eb51","pool_id":"0e2600d2","submitted_at":1798177871.5333118,"pool":"pool","status":"SUCCEEDED","request_id":"504d382c8675e98543168a90dbbe42a0","history":[{"started_at":1798177871.8173013,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798177871.9223301}],"outputs":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06","started_at":1798177871.8173013,"ended_at":1798177871.9223793}','{"a": 1}
');
INSERT INTO "warmfleet_jobs" VALUES(2,'edb4b78e8a13950e39316dcc751a241f2e992755','0e2600d2','pool',NULL,NULL,'504d382c8675e98543168a90dbbe42a0',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'FAILED',1.79817787193495440484e+09,NULL,'{"id":2,"kind":"command","digest":"edb4b78e8a13950e39316dcc751a241f2e992755","pool_id":"0e2600d2","submitted_at":1798177871.533401,"pool":"pool","status":"FAILED","reason":"The job failed with exit code 3.","request_id":"504d382c8675e98543168a90dbbe42a0","history":[{"started_at":1798177871.922522,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"outcome":"failed","exit_code":3,"reason":"The job failed with exit code 3.","ended_at":1798177871.9347157}],"started_at":1798177871.922522,"ended_at":1798177871.9349544}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(3,'dc3e30ede979d92717c8e49fe5688fabb1762536','0e2600d2','pool',NULL,NULL,'ceb8ead843b534b042447a62fb82ebe1',NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,'SUCCEEDED',1.7981778720045514106e+09,NULL,'{"id":3,"kind":"batch","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"0e2600d2","submitted_at":1798177871.9576473,"pool":"pool","status":"SUCCEEDED","request_id":"ceb8ead843b534b042447a62fb82ebe1","batch":{"items":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1","total":2,"next_chunk":2,"succeeded":2},"root_id":3,"started_at":1798177871.959265,"ended_at":1798177872.0045514}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(4,'dc3e30ede979d92717c8e49fe5688fabb1762536','0e2600d2','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,0,'SUCCEEDED',1798177871.97356,NULL,'{"id":4,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"0e2600d2","submitted_at":1798177871.9590816,"pool":"pool","status":"SUCCEEDED","num_jobs":2,"history":[{"started_at":1798177871.9592144,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798177871.973536}],"parent_id":3,"root_id":3,"chunk":0,"span":[0,2],"started_at":1798177871.9592144,"ended_at":1798177871.97356}','1
');
INSERT INTO "warmfleet_jobs" VALUES(5,'dc3e30ede979d92717c8e49fe5688fabb1762536','0e2600d2','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,1,'SUCCEEDED',1.79817787200445675845e+09,NULL,'{"id":5,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"0e2600d2","submitted_at":1798177871.959135,"pool":"pool","status":"SUCCEEDED","rank":1,"num_jobs":2,"history":[{"started_at":1798177871.9736676,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798177872.0043788}],"parent_id":3,"root_id":3,"chunk":1,"span":[2,4],"started_at":1798177871.9736676,"ended_at":1798177872.0044568}','2
');
INSERT INTO "warmfleet_jobs" VALUES(6,'61d427f95d7acd9c3997587f3fe4811486793643','0e2600d2','pool',NULL,'ab3b1094f371efcb3a2e6405bba79cbf0dccd17a',NULL,'recorded','dag','run','task',-1,NULL,NULL,NULL,'PENDING',NULL,NULL,'{"id":6,"kind":"command","digest":"61d427f95d7acd9c3997587f3fe4811486793643","pool_id":"0e2600d2","submitted_at":1798177872.086512,"pool":"pool","key":"ab3b1094f371efcb3a2e6405bba79cbf0dccd17a","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"task"}}',NULL);
CREATE TABLE warmfleet_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_replicas" VALUES('0e2600d2',1,'{"fleet_id":"0e2600d2","id":1,"name":"wf-7af628c3-0e2600d2-1","version":1,"template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","backend":"local","choices":[0],"infra":"local","resources":"any","created_at":1798177871.455808,"status":"SHUTTING_DOWN","reason":"The pool needs only 0.","handle":{"pid":29599},"launch_began_at":1798177871.455921,"launched":true,"granted_host":"127.0.0.1","session":"dd27e577b8984caf601f3ad3","shape":{"cpus":2.0,"memory_gib":23.53781509399414},"host":"127.0.0.1","ready_at":1798177871.8172107,"ending":"SHUTTING_DOWN","ended_at":1798177872.137417}');
CREATE TABLE warmfleet_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT warmfleet_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "warmfleet_schema" VALUES('0001');
CREATE TABLE warmfleet_versions (
	fleet_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, number)
);
INSERT INTO "warmfleet_versions" VALUES('0e2600d2',1,'{"fleet_id":"0e2600d2","number":1,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{},\"text\":\"pool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLgRPnigtGJd1EePRO5AnBZXM9_PpI6Nzoii2KeyTj0_BVohCYXo5Bpj--D3poqQ2rD28o9310Y0Pqsqchd2tb5QjbTkBNbLY6tqk4KS5lknwSMuMEmmdjyIuisFgJ8qq0tPxsM6t_uLlu4ACsxPQQcdrOQ9Dkzg3puXleqfnYbPPQwPAR7X_tCmsSlPhYGnt4AK8","digest":"e9a64f6dc328ae809a8dd928caac1bef35cc3ce6","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"704a541253727b99258cf2f10a0a3ee1","created_at":1798177871.4545224,"status":"RETIRED","reason":"Version 2 took over.","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('0e2600d2',2,'{"fleet_id":"0e2600d2","number":2,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{\"min_replicas\":0,\"max_replicas\":0},\"text\":\"# Resized since to 0.\\npool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLgRQICHz1JKeQJ2wGvJfTmRCACMIQBGLsHFJTQ_z0t1IreFrN56BjpKIw9dQrkcsUzmunqm29VZI_uxqHFvYIZku-7UqN8ZGwcG2RrfcIKMnvrM5Q2iDGtY_NiEA8OhSErR0WrOgJ1eQ1MRE7VzWzgJkt4m5slEVU9TvTSUqJ0vcDbgSSZMrqteC0-7NErv7MiyhvyMNv7mb-G-0Z8nNequcPqG6kw8QjfXlPBZNHhYDxWlhL22ep8-MukEgvigkDn_32mUf3QYIJsXT_EXeuUfDWQ==","digest":"d363b5e5cfdd2ddc784891ff7b10a9638f2a5f59","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"ae46219a","created_at":1798177872.050636,"status":"LIVE","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('42721769',1,'{"fleet_id":"42721769","number":1,"body":"{\"run\":\"exec python -m http.server -b 127.0.0.1 $PORT\",\"service\":{\"min_replicas\":0,\"port\":80,\"target_qps_per_replica\":1.0,\"load_balancer\":{\"auth_token\":\"***\"}},\"text\":\"service:\\n  ports: 80\\n  replica_policy:\\n    min_replicas: 0\\n    max_replicas: 1\\n    target_qps_per_replica: 1\\n  load_balancer:\\n    auth_token: ''***''\\nrun: exec python -m http.server -b 127.0.0.1 $PORT\\n\"}","sealed":"gAAAAABrLgRQJwz0lOX5MH6E4pIN0JamAepmiJAOk5U2GRalNh0Usp6-fKlJgkulD9N-L0vhAtG-IFXybops1eaNyOfrPblyBGHLh6Dsc6AYQUxdONI5zI68AGGo7ds6yl_Kqp2yelHylA7NT7jR0Qix_YkLOe5WNa3rb2amnOJ6uupg0mRQzQj_YRAYndVrWePDA47k-ZYoWcBuRnGXKQu0Bh7oLJBvCAAeNcmW1XegfU7qxAwwLKlwKOd8CQnAs0x0KYgeX_gNthvvPLLqSvAJ4njTRhrQ2p3rFF4cMDM0vVqXQ-nFhrsINJKda5EsTnLZkW3sCfcjtlRA94S81xwNPUcBOi15gvbrtzhvZspP4XA0y0di8bZs3kX6libB2njdAvtU9qbxm1Pl8lcTH4k4CQt7NyRBPWRHe5SQHqp9o6TbPNJJXW28Jiu_K4Ua-4TgrAzcL0cZ2lKlSLckiARgrwmE1_TmzQgR40gIg_8QJdyYhJvFPd8snjHR49XeMx2hRWgUAUjops_qLyFyWUNFHJJ5T51dEcb5Nq3Bwa_-wb7Eu4blNkU2OHc9qz9hGIgYs0UhqM8SlDm6erYhREA0fDg1YaRvSg==","digest":"1e2c6b15776af177c438e5f01134bd9142951d91","template":"15fb2134efa4588874c5a65e930c7c260534ee88","request_id":"603aea6324ce7ea239009a603cb77754","created_at":1798177872.1332564,"status":"LIVE","open":true}');
CREATE INDEX warmfleet_jobs_by_pool ON warmfleet_jobs (pool_id, id);
CREATE INDEX warmfleet_jobs_by_end ON warmfleet_jobs (ended_at);
CREATE INDEX warmfleet_jobs_by_key ON warmfleet_jobs ("key") WHERE key IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_request ON warmfleet_jobs (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_run ON warmfleet_jobs (dag_id, run_id) WHERE dag_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_chunk ON warmfleet_jobs (root_id, chunk) WHERE root_id IS NOT NULL;
COMMIT;
