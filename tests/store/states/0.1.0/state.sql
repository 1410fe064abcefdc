BEGIN TRANSACTION;
CREATE TABLE warmfleet_controller (
	id TEXT NOT NULL, 
	boot BIGINT NOT NULL, 
	last_job BIGINT NOT NULL, 
	backends TEXT NOT NULL, 
	key_check TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_controller" VALUES('4d92b064',1,6,'local','9554312421b2a9ab647d460e612cbe8fcb12f78d');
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
INSERT INTO "warmfleet_definitions" VALUES('61d427f95d7acd9c3997587f3fe4811486793643','{"spec":{"run":"echo \"[\\\"$(cat input/file)\\\", ${#KEY}]\" > $WARMFLEET_RESULT","file_mounts":{"input":{"type":"upload","digest":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06"}},"secrets":{"KEY":"***"}}}','gAAAAABrLgcfS4v5vaODVJUKaTuTRRdZC0BLJz6jlc5YQPG51jB1FQVXVl6rt74w6Z0rQSHlEOoECwDQDiG_0ikRs6hrGBIRb5067KP15OxWCGbSj8qjoqo3iF848Z0JRH87mQ0A4zC913EmTGYg7YLtQ4haNXf05VqwKd-8uUoB1cnWkDbtpa-iGYDEtDbhdfRwFxdszLjO_0Z66gDiODWe-_R7cfeQ17V8_6qkcMAr34ZFFWFTcsIzwqOo5pIII9XAhozGkloCKpVuR7p4ySGknX-sXRys0p5SurmP1JfhZeTWPG8ah8IO5-cM-7wNdNsdj95UnP8_K7bpYwad_p9vH-Ppcf_gLd7jKBzb46Lslrweb80qcSsKmgPPOiTcUDK37XRx_yGJ','8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06');
CREATE TABLE warmfleet_ended_runs (
	"key" TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_ended_runs" VALUES('4db64db1179f252b1568befb542150de',0,1.7981785913946442604e+09);
CREATE TABLE warmfleet_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "warmfleet_fleets" VALUES('c115c7c8','pool','{"id":"c115c7c8","name":"pool","kind":"pool","created_at":1798178589.757483,"leased_at":1798178589.757483,"status":"NO_REPLICA","reason":"Scaled to zero.","wanted":2,"live":2,"ready_version":2,"last_replica":1,"ready_at":1798178590.7427561}');
INSERT INTO "warmfleet_fleets" VALUES('54e14af9','service','{"id":"54e14af9","name":"service","kind":"service","created_at":1798178591.486454,"leased_at":1798178591.486454,"status":"NO_REPLICA","reason":"Scaled to zero; it wakes on the next request.","wanted":1,"live":1,"ready_version":1,"port":19584,"preview_port":19713,"ready_at":1798178593.7740927}');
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
INSERT INTO "warmfleet_jobs" VALUES(1,'9a5572f6e0005b710622aeefcba48f103ed1eb51','c115c7c8','pool',NULL,NULL,'7e8e9d079383068d45ad773c45f1789b',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',1.79817859096875047684e+09,'8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06','{"id":1,"kind":"command","digest":"9a5572f6e0005b710622aeefcba48f103ed1eb51","pool_id":"c115c7c8","submitted_at":1798178589.9348345,"pool":"pool","status":"SUCCEEDED","request_id":"7e8e9d079383068d45ad773c45f1789b","history":[{"started_at":1798178590.7331908,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798178590.968672}],"outputs":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06","started_at":1798178590.7331908,"ended_at":1798178590.9687505}','{"a": 1}
');
INSERT INTO "warmfleet_jobs" VALUES(2,'edb4b78e8a13950e39316dcc751a241f2e992755','c115c7c8','pool',NULL,NULL,'7e8e9d079383068d45ad773c45f1789b',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'FAILED',1798178591.01372,NULL,'{"id":2,"kind":"command","digest":"edb4b78e8a13950e39316dcc751a241f2e992755","pool_id":"c115c7c8","submitted_at":1798178589.9373374,"pool":"pool","status":"FAILED","reason":"The job failed with exit code 3.","request_id":"7e8e9d079383068d45ad773c45f1789b","history":[{"started_at":1798178590.9689074,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"outcome":"failed","exit_code":3,"reason":"The job failed with exit code 3.","ended_at":1798178591.0136685}],"started_at":1798178590.9689074,"ended_at":1798178591.01372}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(3,'dc3e30ede979d92717c8e49fe5688fabb1762536','c115c7c8','pool',NULL,NULL,'b98c47f7943cba17f25602d80cebf04f',NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,'SUCCEEDED',1.79817859118432259559e+09,NULL,'{"id":3,"kind":"batch","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c115c7c8","submitted_at":1798178591.0940785,"pool":"pool","status":"SUCCEEDED","request_id":"b98c47f7943cba17f25602d80cebf04f","batch":{"items":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1","total":2,"next_chunk":2,"succeeded":2},"root_id":3,"started_at":1798178591.108205,"ended_at":1798178591.1843226}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(4,'dc3e30ede979d92717c8e49fe5688fabb1762536','c115c7c8','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,0,'SUCCEEDED',1.79817859114528846744e+09,NULL,'{"id":4,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c115c7c8","submitted_at":1798178591.1078174,"pool":"pool","status":"SUCCEEDED","num_jobs":2,"history":[{"started_at":1798178591.1081321,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798178591.145251}],"parent_id":3,"root_id":3,"chunk":0,"span":[0,2],"started_at":1798178591.1081321,"ended_at":1798178591.1452885}','1
');
INSERT INTO "warmfleet_jobs" VALUES(5,'dc3e30ede979d92717c8e49fe5688fabb1762536','c115c7c8','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,1,'SUCCEEDED',1.79817859118425130843e+09,NULL,'{"id":5,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"c115c7c8","submitted_at":1798178591.1079981,"pool":"pool","status":"SUCCEEDED","rank":1,"num_jobs":2,"history":[{"started_at":1798178591.1454232,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true}],"exit_code":0,"ended_at":1798178591.1842015}],"parent_id":3,"root_id":3,"chunk":1,"span":[2,4],"started_at":1798178591.1454232,"ended_at":1798178591.1842513}','2
');
INSERT INTO "warmfleet_jobs" VALUES(6,'61d427f95d7acd9c3997587f3fe4811486793643','c115c7c8','pool',NULL,'5f4b01a148e4e96e2777c351234390eec9518a87',NULL,'recorded','dag','run','task',-1,NULL,NULL,NULL,'PENDING',NULL,NULL,'{"id":6,"kind":"command","digest":"61d427f95d7acd9c3997587f3fe4811486793643","pool_id":"c115c7c8","submitted_at":1798178591.3257015,"pool":"pool","key":"5f4b01a148e4e96e2777c351234390eec9518a87","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"task"}}',NULL);
CREATE TABLE warmfleet_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_replicas" VALUES('c115c7c8',1,'{"fleet_id":"c115c7c8","id":1,"name":"wf-4d92b064-c115c7c8-1","version":1,"template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","backend":"local","choices":[0],"infra":"local","resources":"any","created_at":1798178589.769039,"status":"SHUTTING_DOWN","reason":"The pool needs only 0.","handle":{"pid":17019},"launch_began_at":1798178589.7691534,"launched":true,"granted_host":"127.0.0.1","session":"688fafeb3b8b0aa956cb1a70","shape":{"cpus":2.0,"memory_gib":23.53781509399414},"host":"127.0.0.1","ready_at":1798178590.7329638,"ending":"SHUTTING_DOWN","ended_at":1798178591.8548145}');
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
INSERT INTO "warmfleet_versions" VALUES('c115c7c8',1,'{"fleet_id":"c115c7c8","number":1,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{},\"text\":\"pool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLgcd7txILF24mx4cQHDhyoARJOF0J5nl85aHt4UfA_o9AUS4JY_i1CHE7kwZwxOBGrNIhJGG8DpuCQ1A-eXPaWxSDlovt2MOa1Y1TYcnQfwEyQ2oDdOrxBLSk4Q1-u99Vm_YeeEtBlpKAkepK_o25_Mu57i_rCjjWfhIdAlHRNeOLZ7bDLpyj_BFhXG-fpyPpqdF","digest":"e9a64f6dc328ae809a8dd928caac1bef35cc3ce6","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"60bb37fc2597635beae31ccf94e3b20b","created_at":1798178589.7644382,"status":"RETIRED","reason":"Version 2 took over.","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('c115c7c8',2,'{"fleet_id":"c115c7c8","number":2,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{\"min_replicas\":0,\"max_replicas\":0},\"text\":\"# Resized since to 0.\\npool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrLgcftiprX6SAP39gHUz12Wi878ArXg2Ykdw9uVKBtPeBHqIRFUsUJ3w6_e0pd1k0VlAP_7NjZ9fuo0hTIO3UBixCFJYFR_EJXMtw_Ts2KY5g3GmxfSA0G4fFk7UgQfqW0JJrc3QcdoX4o4QbCtfVsuR0dz1Sm0r0iyswBzfrZ_8I8vKOpeWA91smhHAR85Gdj9ak8TtcJFWlt9pRXLTFhSWZNxIM8UIot8WZCofh8XPwuO4nYHSjHd5mwyDx6U8JQnJQ35Oz02ReOdaZxiTzg_fEcw==","digest":"d363b5e5cfdd2ddc784891ff7b10a9638f2a5f59","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"f6e51a85","created_at":1798178591.2432904,"status":"LIVE","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('54e14af9',1,'{"fleet_id":"54e14af9","number":1,"body":"{\"run\":\"exec python -m http.server -b 127.0.0.1 $PORT\",\"service\":{\"min_replicas\":0,\"port\":80,\"target_qps_per_replica\":1.0,\"load_balancer\":{\"auth_token\":\"***\"}},\"text\":\"service:\\n  ports: 80\\n  replica_policy:\\n    min_replicas: 0\\n    max_replicas: 1\\n    target_qps_per_replica: 1\\n  load_balancer:\\n    auth_token: ''***''\\nrun: exec python -m http.server -b 127.0.0.1 $PORT\\n\"}","sealed":"gAAAAABrLgcff2jw7I3nszJNWAQm7l059Bz-pRmkN0HNBdQLk-QfcFIrEMy7oA_oQaSLVnZj5ewmMTmD-XFXv7f47y04YC864Ttt-amdNyWaeiiees2qe_0zyJxLODDPZp66WGZGhr5mijejt5G3AdqfApj8ogqJkKFZ73N6277aA4tlsE7LYwQQtgL2-_BHhWVyjgSY6sv8CIAgWOaQ5jtaLytn-OOYUN91NfQ07v6Dldrgaa_zMo_BZkdsAbEYVXsSRF4dkM3q2HU2AXdSS2CQatPACTAlqUGssLbGxI80YAP1dIVWjAB_1daokdNdrBnGzUlBTI9Vy9FfoeFielASHQCInp784i0ffDmSMVHmFcXTLUtikih4yWUISQeWsaY2X2Pom4yW6ndhM_ZMEzr1STNZyBBoduqw4BWGUs4t-dgOmmDROmBclyI9WX1_k3Q-NBdZ2M7SBlX6w3wcTgPl-cd-d2YPTFDjZtPBdXZ6uPHLQXwQVkQCSFCoNJeevgklVfOd3Qptumb4Vjb00xxB2NDW_Mr4o9t_Kb1HuqeUZ7B6FRcFj2KQlNcqQSg3KeoRtVUm8nqc3zPZUfXa7GEcDUHHgCl1CQ==","digest":"1e2c6b15776af177c438e5f01134bd9142951d91","template":"15fb2134efa4588874c5a65e930c7c260534ee88","request_id":"d9fc69ca3fc079f3c957147d85c43501","created_at":1798178591.4870439,"status":"LIVE","open":true}');
CREATE INDEX warmfleet_jobs_by_pool ON warmfleet_jobs (pool_id, id);
CREATE INDEX warmfleet_jobs_by_end ON warmfleet_jobs (ended_at);
CREATE INDEX warmfleet_jobs_by_key ON warmfleet_jobs ("key") WHERE key IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_request ON warmfleet_jobs (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_run ON warmfleet_jobs (dag_id, run_id) WHERE dag_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_chunk ON warmfleet_jobs (root_id, chunk) WHERE root_id IS NOT NULL;
COMMIT;
