BEGIN TRANSACTION;
CREATE TABLE warmfleet_controller (
	id TEXT NOT NULL, 
	boot BIGINT NOT NULL, 
	last_job BIGINT NOT NULL, 
	backends TEXT NOT NULL, 
	key_check TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_controller" VALUES('12eb2982',1,6,'local','9554312421b2a9ab647d460e612cbe8fcb12f78d');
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
INSERT INTO "warmfleet_definitions" VALUES('61d427f95d7acd9c3997587f3fe4811486793643','{"spec":{"run":"echo \"[\\\"$(cat input/file)\\\", ${#KEY}]\" > $WARMFLEET_RESULT","file_mounts":{"input":{"type":"upload","digest":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06"}},"secrets":{"KEY":"***"}}}','gAAAAABrLipOp_0Toug-dZmsm0mg13v-0n253kxnJPlawCtcFBaQuzLjGbnvnonsSqPeWuT0AXLRVMjNOrU5eVR9nxVvrfz2WvLESOevJTC2CFzyrtowUzZQCd6NtrJcn3kHvj945A7xHELByqIxuOKsUNQwAMS_JEVoRMp1V0a-nqAyU50D1hnCuyA5I3s7-xWOl8iLJoU2vx95d8jB58f0Ck8_2r0K3gqui01EULGT3nGR8aM9RjL3Q59gihsT-sMG7Hwe2XwcJ3OOIMaIDRG0evK9RjohDCYTHab_pGYASp4_bSisAfkNFkohHbo-JpTsUUYHCowsZi7dEOjy1cBuS9MdoDkNGdG9rK4ORQ-9jJKzHGDK6tx2vKzC7cz7A9AU9qR5LejP','8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06');
CREATE TABLE warmfleet_ended_runs (
	"key" TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_ended_runs" VALUES('4db64db1179f252b1568befb542150de',0,1.79818759881928777692e+09);
CREATE TABLE warmfleet_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "warmfleet_fleets" VALUES('c446ae47','pool','{"id":"c446ae47","name":"pool","kind":"pool","created_at":1798187598.5530846,"leased_at":1798187598.5530846,"status":"NO_REPLICA","reason":"Scaled to zero.","wanted":2,"live":2,"ready_version":2,"last_replica":1,"ready_at":1798187598.7334142}');
INSERT INTO "warmfleet_fleets" VALUES('f805b8b7','service','{"id":"f805b8b7","name":"service","kind":"service","created_at":1798187598.8249831,"leased_at":1798187598.8249831,"status":"NO_REPLICA","reason":"Scaled to zero; it wakes on the next request.","wanted":1,"live":1,"ready_version":1,"port":19332,"preview_port":19002,"ready_at":1798187599.2560897}');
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
INSERT INTO "warmfleet_jobs" VALUES(1,'9a5572f6e0005b710622aeefcba48f103ed1eb51','c446ae47','pool',NULL,NULL,'0b98e3824651a23800394bf0592bff6e',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',1.79818759877029061321e+09,'8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06','{"id":1,"kind":"command","digest":"9a5572f6e0005b710622aeefcba48f103ed1eb51","pool_id":"c446ae47","submitted_at":1798187598.573338,"pool":"pool","status":"SUCCEEDED","request_id":"0b98e3824651a23800394bf0592bff6e","history":[{"started_at":1798187598.7306445,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798187598.7702441}],"outputs":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06","started_at":1798187598.7306445,"ended_at":1798187598.7702906}','{"a": 1}
');
INSERT INTO "warmfleet_jobs" VALUES(2,'edb4b78e8a13950e39316dcc751a241f2e992755','c446ae47','pool',NULL,NULL,'0b98e3824651a23800394bf0592bff6e',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'FAILED',1.79818759877510857582e+09,NULL,'{"id":2,"kind":"command","digest":"edb4b78e8a13950e39316dcc751a241f2e992755","pool_id":"c446ae47","submitted_at":1798187598.5734358,"pool":"pool","status":"FAILED","reason":"The job failed with exit code 3.","request_id":"0b98e3824651a23800394bf0592bff6e","history":[{"started_at":1798187598.7704117,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"outcome":"failed","exit_code":3,"reason":"The job failed with exit code 3.","ended_at":1798187598.7750707}],"started_at":1798187598.7704117,"ended_at":1798187598.7751086}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(3,'dc3e30ede979d92717c8e49fe5688fabb1762536','c446ae47','pool',NULL,NULL,'d4f8dd6f14a3b15f04bccb702718370f',NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,'SUCCEEDED',1.79818759879481625558e+09,NULL,'{"id":3,"kind":"batch","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c446ae47","submitted_at":1798187598.7839856,"pool":"pool","status":"SUCCEEDED","request_id":"d4f8dd6f14a3b15f04bccb702718370f","batch":{"items":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1","total":2,"next_chunk":2,"succeeded":2},"root_id":3,"started_at":1798187598.7855632,"ended_at":1798187598.7948163}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(4,'dc3e30ede979d92717c8e49fe5688fabb1762536','c446ae47','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,0,'SUCCEEDED',1.79818759879070138932e+09,NULL,'{"id":4,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c446ae47","submitted_at":1798187598.7853308,"pool":"pool","status":"SUCCEEDED","num_jobs":2,"history":[{"started_at":1798187598.7855186,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798187598.7906783}],"parent_id":3,"root_id":3,"chunk":0,"span":[0,2],"started_at":1798187598.7855186,"ended_at":1798187598.7907014}','1
');
INSERT INTO "warmfleet_jobs" VALUES(5,'dc3e30ede979d92717c8e49fe5688fabb1762536','c446ae47','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,1,'SUCCEEDED',1.79818759879476714131e+09,NULL,'{"id":5,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c446ae47","submitted_at":1798187598.7854257,"pool":"pool","status":"SUCCEEDED","rank":1,"num_jobs":2,"history":[{"started_at":1798187598.7908006,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798187598.7947466}],"parent_id":3,"root_id":3,"chunk":1,"span":[2,4],"started_at":1798187598.7908006,"ended_at":1798187598.7947671}','2
');
INSERT INTO "warmfleet_jobs" VALUES(6,'61d427f95d7acd9c3997587f3fe4811486793643','c446ae47','pool',NULL,'5f4b01a148e4e96e2777c351234390eec9518a87',NULL,'recorded','dag','run','task',-1,NULL,NULL,NULL,'PENDING',NULL,NULL,'{"id":6,"kind":"command","digest":"61d427f95d7acd9c3997587f3fe4811486793643","pool_id":"c446ae47","submitted_at":1798187598.8113308,"pool":"pool","key":"5f4b01a148e4e96e2777c351234390eec9518a87","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"task"}}',NULL);
CREATE TABLE warmfleet_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_replicas" VALUES('c446ae47',1,'{"fleet_id":"c446ae47","id":1,"name":"wf-12eb2982-c446ae47-1","version":1,"template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","backend":"local","choices":[0],"infra":"local","resources":"any","created_at":1798187598.55465,"status":"SHUTTING_DOWN","reason":"The pool needs only 0.","handle":{"pid":8234},"launch_began_at":1798187598.5547354,"launched":true,"granted_host":"127.0.0.1","session":"ab2bb5b46ccbf4b6734fe1be","shape":{"cpus":2.0,"memory_gib":23.53781509399414},"host":"127.0.0.1","ready_at":1798187598.7305374,"ending":"SHUTTING_DOWN","ended_at":1798187598.8273053}');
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
INSERT INTO "warmfleet_versions" VALUES('c446ae47',1,'{"fleet_id":"c446ae47","number":1,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{},\"text\":\"pool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLipOBCnLG5F1Y29suh6_5O1OWdJ0k104newgL3gxPb8LZMriWV3QJcCLgw1fjb6RSAVD3cs17O_z-yxmsE5MMQChd6QC5s0OZNPPXYcA-jiD1QKq8cgfJa5tY3kPfwUAYGbq6bb3VUXww87urwc9EESRF82Op0OgxXvGGjqfCw38Qptmzbrcux72ApK_QRKDBSzN","digest":"e9a64f6dc328ae809a8dd928caac1bef35cc3ce6","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"476d50c9c8c1c181682b72bc2831492f","created_at":1798187598.5536005,"status":"RETIRED","reason":"Version 2 took over.","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('c446ae47',2,'{"fleet_id":"c446ae47","number":2,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{\"min_replicas\":0,\"max_replicas\":0},\"text\":\"# Resized since to 0.\\npool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLipOHZQeV89jeGUS2R81HPymHzE3vNVC-6jT1js2JiKqeq829RwLfrCMDrd7YP5aZ1dZrzPwO-VpeclBstS7fWNvTGN9H2rMOfsHCdC88fP79CukDJsw3obUH4yrz9y1KoEqkg2YWpd2YRS3Q0hpK2V8W2q9QNwPGLXUHA0Fh42cVmYd7FrPFvikb4eKe-MV8Q8S9K92CVrwAP4rHQzNs9fCY2A-cBjMEpe24p2M9w8JZlqPfN59kUe-XE3YIRzqJX6OkAZXTYuzPXCj-HgPHceTcQ==","digest":"d363b5e5cfdd2ddc784891ff7b10a9638f2a5f59","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"3668563e","created_at":1798187598.8033006,"status":"LIVE","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('f805b8b7',1,'{"fleet_id":"f805b8b7","number":1,"body":"{\"run\":\"exec python -m http.server -b 127.0.0.1 $PORT\",\"service\":{\"min_replicas\":0,\"port\":80,\"target_qps_per_replica\":1.0,\"load_balancer\":{\"auth_token\":\"***\"}},\"text\":\"service:\\n  ports: 80\\n  replica_policy:\\n    min_replicas: 0\\n    max_replicas: 1\\n    target_qps_per_replica: 1\\n  load_balancer:\\n    auth_token: ''***''\\nrun: exec python -m http.server -b 127.0.0.1 $PORT\\n\"}","sealed":"gAAAAABrLipOSwfLrL2RNbOlEph0WTbt4q2wwGoBshBWFOCI95cj3iD8yE7DrKLDsLfAFqdh8NyQQ4fMM6uDrMqaXTJ8MO66ylwBhiDRFMR6XX1ONA6jT0B3X3WkyO_X-qlcKkAAz1v-5B-G3GumBAcuup8ay8dhYhfuZkao_uuGxz6ySavOaPALAiuMgOh8wjAy9FiETYH_-8qfRfIgI1pXyvs7gZHnPEl_NooRPJh_KBzZCFGS4375yCDMtF-cwhzkTz8cpPrQxg-Xjb_8iPqN9I7yLp94Cl0q_xvMOSufdqSgoCMiNd8LPBY_U9Fx53GOWfGeGFqtMdtXoglC9Y-abv6xJvC-l-j-hsGhaAkXqBaksP-BgC-QNOihZMcGiCdCcjsg6A2S5aqDLUkAwHYyihitL2YLP-jWvmVZTqJ3FZMuFsqK2z2V9Ko-hwmSvXL_KJMVFeAomFRwHJR7t7MPc-gOt7a1NRKm3sjIgo_D5tK5ntprwyIgEd5e5by-DabRZVrbaImSKK624VSUFt_aqUvVLDtE24ryHpWxAJxRMJQA258GrYg9IBPiP1Jgz4cYQfDk-bpVhxzBsd_K9DJhzHu6JDBE9A==","digest":"1e2c6b15776af177c438e5f01134bd9142951d91","template":"15fb2134efa4588874c5a65e930c7c260534ee88","request_id":"f8cc8a77979cf1c20038373e4c975d6b","created_at":1798187598.8254504,"status":"LIVE","open":true}');
CREATE INDEX warmfleet_jobs_by_pool ON warmfleet_jobs (pool_id, id);
CREATE INDEX warmfleet_jobs_by_status ON warmfleet_jobs (status);
CREATE INDEX warmfleet_jobs_by_end ON warmfleet_jobs (ended_at);
CREATE INDEX warmfleet_jobs_by_key ON warmfleet_jobs ("key") WHERE key IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_request ON warmfleet_jobs (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_run ON warmfleet_jobs (dag_id, run_id) WHERE dag_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_chunk ON warmfleet_jobs (root_id, chunk) WHERE root_id IS NOT NULL;
COMMIT;
