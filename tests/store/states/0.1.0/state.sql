BEGIN TRANSACTION;
CREATE TABLE warmfleet_controller (
	id TEXT NOT NULL, 
	boot BIGINT NOT NULL, 
	last_job BIGINT NOT NULL, 
	backends TEXT NOT NULL, 
	key_check TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_controller" VALUES('940ca218',1,6,'local','9554312421b2a9ab647d460e612cbe8fcb12f78d');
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
INSERT INTO "warmfleet_definitions" VALUES('61d427f95d7acd9c3997587f3fe4811486793643','{"spec":{"run":"echo \"[\\\"$(cat input/file)\\\", ${#KEY}]\" > $WARMFLEET_RESULT","file_mounts":{"input":{"type":"upload","digest":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06"}},"secrets":{"KEY":"***"}}}','gAAAAABrLjcMtfjEgv3CKYLv4Q5OnNH_1WAp5vQ__H4z845092EDMdW2TcSdpCSGOZsc6FP-u31b73KXHAcPV-G_iA3w6YAAOp3Gl8vRUsghPJrhcvKZRZOuCBXvCYvJrTq2QsoHHZNRBR9zHo5cAAsBTyrczznqImaWGFYDFtmcaSb8AzdaEB2VNcns1qqd-1_E6xZhhKYBxJ5gaPaBHmfc4eaPMB--91Xwdxis-92BJIsIfyA5G0eZbRVJMpjQrt43kfpDTf2zqUX0NvYigIck3nNcPO-SP_va1gMYrrxK-u9dMJ70Jn-ShNBiBKHFTs8RSrSu-QdYUXPNieL2Ui7hjLkNmZfAu86TwknXlXOgUa4lIEpue__vVGdWnY1SVPNVrHYQa6W-','8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06');
CREATE TABLE warmfleet_ended_runs (
	"key" TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_ended_runs" VALUES('4db64db1179f252b1568befb542150de',0,1.79819086017428374289e+09);
CREATE TABLE warmfleet_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "warmfleet_fleets" VALUES('4a46f79c','pool','{"id":"4a46f79c","name":"pool","kind":"pool","created_at":1798190859.7813056,"leased_at":1798190859.7813056,"status":"NO_REPLICA","reason":"Scaled to zero.","wanted":2,"live":2,"ready_version":2,"last_replica":1,"ready_at":1798190860.0407295}');
INSERT INTO "warmfleet_fleets" VALUES('b8e58846','service','{"id":"b8e58846","name":"service","kind":"service","created_at":1798190860.1845658,"leased_at":1798190860.1845658,"status":"NO_REPLICA","reason":"Scaled to zero; it wakes on the next request.","wanted":1,"live":1,"ready_version":1,"port":19778,"preview_port":19711,"ready_at":1798190860.772035}');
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
INSERT INTO "warmfleet_jobs" VALUES(1,'9a5572f6e0005b710622aeefcba48f103ed1eb51','4a46f79c','pool',NULL,NULL,'db7acd5a6da78f88c1d37c82ea5d7e46',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',1.79819086009558773038e+09,'8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06','{"id":1,"kind":"command","digest":"9a5572f6e0005b710622aeefcba48f103ed1eb51","pool_id":"4a46f79c","submitted_at":1798190859.8100688,"pool":"pool","status":"SUCCEEDED","request_id":"db7acd5a6da78f88c1d37c82ea5d7e46","history":[{"started_at":1798190860.0343904,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798190860.0955045}],"outputs":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06","started_at":1798190860.0343904,"ended_at":1798190860.0955877}','{"a": 1}
');
INSERT INTO "warmfleet_jobs" VALUES(2,'edb4b78e8a13950e39316dcc751a241f2e992755','4a46f79c','pool',NULL,NULL,'db7acd5a6da78f88c1d37c82ea5d7e46',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'FAILED',1.79819086010296320908e+09,NULL,'{"id":2,"kind":"command","digest":"edb4b78e8a13950e39316dcc751a241f2e992755","pool_id":"4a46f79c","submitted_at":1798190859.8102653,"pool":"pool","status":"FAILED","reason":"The job failed with exit code 3.","request_id":"db7acd5a6da78f88c1d37c82ea5d7e46","history":[{"started_at":1798190860.0957983,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"outcome":"failed","exit_code":3,"reason":"The job failed with exit code 3.","ended_at":1798190860.1029067}],"started_at":1798190860.0957983,"ended_at":1798190860.1029632}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(3,'dc3e30ede979d92717c8e49fe5688fabb1762536','4a46f79c','pool',NULL,NULL,'27c3032ebb986c33a70594fdf3dec746',NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,'SUCCEEDED',1.79819086013509345052e+09,NULL,'{"id":3,"kind":"batch","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"4a46f79c","submitted_at":1798190860.1173196,"pool":"pool","status":"SUCCEEDED","request_id":"27c3032ebb986c33a70594fdf3dec746","batch":{"items":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1","total":2,"next_chunk":2,"succeeded":2},"root_id":3,"started_at":1798190860.1199675,"ended_at":1798190860.1350935}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(4,'dc3e30ede979d92717c8e49fe5688fabb1762536','4a46f79c','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,0,'SUCCEEDED',1.79819086012778139114e+09,NULL,'{"id":4,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"4a46f79c","submitted_at":1798190860.119617,"pool":"pool","status":"SUCCEEDED","num_jobs":2,"history":[{"started_at":1798190860.1198828,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798190860.127736}],"parent_id":3,"root_id":3,"chunk":0,"span":[0,2],"started_at":1798190860.1198828,"ended_at":1798190860.1277814}','1
');
INSERT INTO "warmfleet_jobs" VALUES(5,'dc3e30ede979d92717c8e49fe5688fabb1762536','4a46f79c','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,1,'SUCCEEDED',1.79819086013496375088e+09,NULL,'{"id":5,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"4a46f79c","submitted_at":1798190860.1197324,"pool":"pool","status":"SUCCEEDED","rank":1,"num_jobs":2,"history":[{"started_at":1798190860.128007,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798190860.13492}],"parent_id":3,"root_id":3,"chunk":1,"span":[2,4],"started_at":1798190860.128007,"ended_at":1798190860.1349638}','2
');
INSERT INTO "warmfleet_jobs" VALUES(6,'61d427f95d7acd9c3997587f3fe4811486793643','4a46f79c','pool',NULL,'5f4b01a148e4e96e2777c351234390eec9518a87',NULL,'recorded','dag','run','task',-1,NULL,NULL,NULL,'PENDING',NULL,NULL,'{"id":6,"kind":"command","digest":"61d427f95d7acd9c3997587f3fe4811486793643","pool_id":"4a46f79c","submitted_at":1798190860.1645234,"pool":"pool","key":"5f4b01a148e4e96e2777c351234390eec9518a87","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"task"}}',NULL);
CREATE TABLE warmfleet_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_replicas" VALUES('4a46f79c',1,'{"fleet_id":"4a46f79c","id":1,"name":"wf-940ca218-4a46f79c-1","version":1,"template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","backend":"local","choices":[0],"infra":"local","resources":"any","created_at":1798190859.7836175,"status":"SHUTTING_DOWN","reason":"The pool needs only 0.","handle":{"pid":5087},"launch_began_at":1798190859.7837436,"launched":true,"granted_host":"127.0.0.1","session":"6ddb2be60b011787f5f300cf","shape":{"cpus":2.0,"memory_gib":23.53781509399414},"host":"127.0.0.1","ready_at":1798190860.0342412,"ending":"SHUTTING_DOWN","ended_at":1798190860.197374}');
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
INSERT INTO "warmfleet_versions" VALUES('4a46f79c',1,'{"fleet_id":"4a46f79c","number":1,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{},\"text\":\"pool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLjcL8XUf9UtI2THPZODVa4-sd1ftRkeAATPvF0J4Og-DGyowUV98qCJk8-wB00VMbpNAaybl3fenMhuLDMYIepST93sfEv_xVXgAHNaS6AD0Bv5uYK98ya-_5E-O8_JKwXG-z4OvxBHRLx0sifC6eWZ_pzvCEplntBoZzOsz3YgOJbggWTr2l4reS4_NI-y9aCfB","digest":"e9a64f6dc328ae809a8dd928caac1bef35cc3ce6","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"704b2c852b349df78a0c662c9845dc2b","created_at":1798190859.7821178,"status":"RETIRED","reason":"Version 2 took over.","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('4a46f79c',2,'{"fleet_id":"4a46f79c","number":2,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{\"min_replicas\":0,\"max_replicas\":0},\"text\":\"# Resized since to 0.\\npool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLjcM4OX4NVQ_iuMXNns6pvTbGJ5bqd30YWeSNs2DVLwMT7FP-bh_c8aVFyOqiDSt2ztAV3BWk3JiIsNe7InxxulxXmd0WSxCP4nyQT5sHvXvd64VB3WddfqXdblstNxYh7wHQH2MP0MtcEm9bwgNeWgDHd1xIouBoIiLO1NZDhhy-8UNYZyUjNnEDnB-nzkyblWd1HOMqb3CB7e4I000XOBSzZqkbzN4U0x1Zs5LUrudfqWbMRGti374lDHdfaTnECouw9X7FcnxrT79sex_I1FMPw==","digest":"d363b5e5cfdd2ddc784891ff7b10a9638f2a5f59","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"b969faf1","created_at":1798190860.1512127,"status":"LIVE","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('b8e58846',1,'{"fleet_id":"b8e58846","number":1,"body":"{\"run\":\"exec python -m http.server -b 127.0.0.1 $PORT\",\"service\":{\"min_replicas\":0,\"port\":80,\"target_qps_per_replica\":1.0,\"load_balancer\":{\"auth_token\":\"***\"}},\"text\":\"service:\\n  ports: 80\\n  replica_policy:\\n    min_replicas: 0\\n    max_replicas: 1\\n    target_qps_per_replica: 1\\n  load_balancer:\\n    auth_token: ''***''\\nrun: exec python -m http.server -b 127.0.0.1 $PORT\\n\"}","sealed":"gAAAAABrLjcMuSeyzRd8DK5vIJTYHoCbwEaWOebupw2pGF4rm1_42ceMRekI0XG9ZBMq_jCSfQASuPehulvKCZ1Eq-KQJjtteYT-Rox-2U3zBDxhqmEEu0gnvpyyDQ1eUOVniioQSc5Rck040OmzGrpWacBcp0o5ziEMpzWHBZuGrkHAllxkatSUdQY_MOglWolPHGTdkNuNWLJh38I28o-DwsLPJHo5xIebLVaf1MzRvvbN_qyjL-Yatz29ucgjXMdc9ix_JRwfCqd92drqpnnQ_bA2aRUwQO2Hk1XD5-PNqLwHDW-Xx9RxMYFT_R-Kr25B7OrkN_fk8BJ9ELKxujIdsPjBn0oKzM_dlO5BIC3v_6VxWd4p1jxVBZ2X71gO1rrLieRmlPxv_qpGeALBMp31aW8a7X8tzuVL4nnWzJcsu-IBvmKvLXHPhCh2ScvI07gGiXvpRjQI4PJ_cAVNy5rcPFiVo8z3jLjeWIUPPJsgNlNwoNrC9jj5ZGROkgHH5EkqDnRiPE9u6OXv5v57bgt2y7wT2dT4Xu-nvepxUMq_RdxzOnldyxsdkIiKKgn4klXUyljHR6n7YdZSJXdXy7JqMX2V-le5EQ==","digest":"1e2c6b15776af177c438e5f01134bd9142951d91","template":"15fb2134efa4588874c5a65e930c7c260534ee88","request_id":"97f2fa877d91922fcdfa73f08bdd1874","created_at":1798190860.1854746,"status":"LIVE","open":true}');
CREATE INDEX warmfleet_jobs_by_pool ON warmfleet_jobs (pool_id, id);
CREATE INDEX warmfleet_jobs_by_status ON warmfleet_jobs (status) WHERE status NOT IN ('PENDING', 'STARTING', 'RUNNING', 'SUCCEEDED');
CREATE INDEX warmfleet_jobs_by_end ON warmfleet_jobs (ended_at);
CREATE INDEX warmfleet_jobs_by_key ON warmfleet_jobs ("key") WHERE key IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_request ON warmfleet_jobs (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_run ON warmfleet_jobs (dag_id, run_id) WHERE dag_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_chunk ON warmfleet_jobs (root_id, chunk) WHERE root_id IS NOT NULL;
COMMIT;
