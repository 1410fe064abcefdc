BEGIN TRANSACTION;
CREATE TABLE warmfleet_cache_entries (
	"key" TEXT NOT NULL, 
	job_id BIGINT NOT NULL, 
	position INTEGER NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_cache_entries" VALUES('e5df34486504c654e5efdba2031b21ea',6,-1);
CREATE TABLE warmfleet_controller (
	id TEXT NOT NULL, 
	boot BIGINT NOT NULL, 
	last_job BIGINT NOT NULL, 
	backends TEXT NOT NULL, 
	key_check TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_controller" VALUES('5dc2e89c',1,8,'local','9554312421b2a9ab647d460e612cbe8fcb12f78d');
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
INSERT INTO "warmfleet_definitions" VALUES('eb044b0148eab7ecc6f1766558b6c64004e549c8','{"spec":{"run":"echo $RANDOM > $WARMFLEET_RESULT"}}',NULL,NULL);
INSERT INTO "warmfleet_definitions" VALUES('61d427f95d7acd9c3997587f3fe4811486793643','{"spec":{"run":"echo \"[\\\"$(cat input/file)\\\", ${#KEY}]\" > $WARMFLEET_RESULT","file_mounts":{"input":{"type":"upload","digest":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06"}},"secrets":{"KEY":"***"}}}','gAAAAABrNdOHaTqUwEp99X0d9ipx-S0leVDH38zJYJppm5L4q9oKMwu4p55NlUpxPBpCcd_B1ArbKBvmbluQwLaBn4FdMtMftOGokg7IJR6LfX2uporWZH1yTy2V1ITQ7sTX_C4kCZTwhSiHCUUx-ueudf9sHhYrnGrGkqSRxrXGorryerjVLHPvbP9Qf8sjBQNmACp-LFSWf_VEq-Fmn2IaGMewHRTjfT7wlBxMLcJLvc1QpqIJt8Bk327kxhAiGfUABj2Jm3Br8uFdgUf-ajWiby7syZskqXBzQQglBZn56JD31_RqMbbSYQmRjQ0Iz-GB4maCANP-Y1l5ZstMqd_BBU5RGXmboMY6oD2fQBSpEhbWpfZi6x_5hKKxWADe2QC_p2lTdRTq','8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06');
CREATE TABLE warmfleet_ended_runs (
	"key" TEXT NOT NULL, 
	generation BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "warmfleet_ended_runs" VALUES('4db64db1179f252b1568befb542150de',0,1.79868967159446310993e+09);
CREATE TABLE warmfleet_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (name)
);
INSERT INTO "warmfleet_fleets" VALUES('81269e99','pool','{"id":"81269e99","name":"pool","kind":"pool","created_at":1798689670.1676373,"leased_at":1798689670.1676373,"status":"NO_REPLICA","reason":"Scaled to zero.","wanted":2,"live":2,"ready_version":2,"last_replica":1,"ready_at":1798689670.7628229}');
INSERT INTO "warmfleet_fleets" VALUES('6bcdfed3','service','{"id":"6bcdfed3","name":"service","kind":"service","created_at":1798689671.6473947,"leased_at":1798689671.6473947,"status":"NO_REPLICA","reason":"Scaled to zero; it wakes on the next request.","wanted":1,"live":1,"ready_version":1,"port":19886,"preview_port":19582,"ready_at":1798689672.2990894}');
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
INSERT INTO "warmfleet_jobs" VALUES(1,'9a5572f6e0005b710622aeefcba48f103ed1eb51','81269e99','pool',NULL,NULL,'56bd2748fafdcbc2a7b2741e5791a655',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'SUCCEEDED',1.79868967086811971664e+09,'8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06','{"id":1,"kind":"command","digest":"9a5572f6e0005b710622aeefcba48f103ed1eb51","pool_id":"81269e99","submitted_at":1798689670.2387269,"pool":"pool","status":"SUCCEEDED","request_id":"56bd2748fafdcbc2a7b2741e5791a655","history":[{"started_at":1798689670.7593431,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true,"usage":{"cpu_seconds":0.002,"peak_memory_mib":18.8}}],"exit_code":0,"ended_at":1798689670.8680887}],"outputs":"8112c5b919ab95e1ed14bc9ed34b814881bdfb4f0eed13c3232c96aabecc0c06","started_at":1798689670.7593431,"ended_at":1798689670.8681197}','{"a": 1}
');
INSERT INTO "warmfleet_jobs" VALUES(2,'edb4b78e8a13950e39316dcc751a241f2e992755','81269e99','pool',NULL,NULL,'56bd2748fafdcbc2a7b2741e5791a655',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'FAILED',1.79868967088349437713e+09,NULL,'{"id":2,"kind":"command","digest":"edb4b78e8a13950e39316dcc751a241f2e992755","pool_id":"81269e99","submitted_at":1798689670.2388823,"pool":"pool","status":"FAILED","reason":"The job failed with exit code 3.","request_id":"56bd2748fafdcbc2a7b2741e5791a655","history":[{"started_at":1798689670.8683257,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true,"usage":{"cpu_seconds":0.0018,"peak_memory_mib":24.8}}],"outcome":"failed","exit_code":3,"reason":"The job failed with exit code 3.","ended_at":1798689670.8834581}],"started_at":1798689670.8683257,"ended_at":1798689670.8834944}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(3,'dc3e30ede979d92717c8e49fe5688fabb1762536','81269e99','pool',NULL,NULL,'db5fe3421b41fd95ec94f2cfadbd89bf',NULL,NULL,NULL,NULL,NULL,NULL,3,NULL,'SUCCEEDED',1.79868967095327949527e+09,NULL,'{"id":3,"kind":"batch","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"81269e99","submitted_at":1798689670.9260855,"pool":"pool","status":"SUCCEEDED","request_id":"db5fe3421b41fd95ec94f2cfadbd89bf","batch":{"items":"a6e2b7a040683432de03a18fd8a1939a2fdf82585b364bfc874bdd4095c4cae1","total":2,"next_chunk":2,"succeeded":2,"usage":{"cpu_seconds":0.0038,"peak_memory_mib":24.8}},"root_id":3,"started_at":1798689670.9286737,"ended_at":1798689670.9532795}',NULL);
INSERT INTO "warmfleet_jobs" VALUES(4,'dc3e30ede979d92717c8e49fe5688fabb1762536','81269e99','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,0,'SUCCEEDED',1.79868967093700313567e+09,NULL,'{"id":4,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"81269e99","submitted_at":1798689670.928386,"pool":"pool","status":"SUCCEEDED","num_jobs":2,"history":[{"started_at":1798689670.9285681,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true,"usage":{"cpu_seconds":0.002,"peak_memory_mib":24.8}}],"exit_code":0,"ended_at":1798689670.9369776}],"parent_id":3,"root_id":3,"chunk":0,"span":[0,2],"span_checksum":1733426259,"started_at":1798689670.9285681,"ended_at":1798689670.9370031}','1
');
INSERT INTO "warmfleet_jobs" VALUES(5,'dc3e30ede979d92717c8e49fe5688fabb1762536','81269e99','pool',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,3,3,1,'SUCCEEDED',1.79868967095236563687e+09,NULL,'{"id":5,"kind":"command","digest":"dc3e30ede979d92717c8e49fe5688fabb1762536","pool_id":"81269e99","submitted_at":1798689670.9284694,"pool":"pool","status":"SUCCEEDED","rank":1,"num_jobs":2,"history":[{"started_at":1798689670.9372222,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true,"usage":{"cpu_seconds":0.0018,"peak_memory_mib":24.8}}],"exit_code":0,"ended_at":1798689670.952337}],"parent_id":3,"root_id":3,"chunk":1,"span":[2,4],"span_checksum":1283239824,"started_at":1798689670.9372222,"ended_at":1798689670.9523656}','2
');
INSERT INTO "warmfleet_jobs" VALUES(6,'eb044b0148eab7ecc6f1766558b6c64004e549c8','b7032513','removed',NULL,'e3052209f91cc3b0574d2fd634add8fa329d0c2e',NULL,'recorded','dag','run','first',-1,NULL,NULL,NULL,'SUCCEEDED',1.79868967138851618766e+09,NULL,'{"id":6,"kind":"command","digest":"eb044b0148eab7ecc6f1766558b6c64004e549c8","pool_id":"b7032513","submitted_at":1798689671.0261362,"pool":"removed","status":"SUCCEEDED","key":"e3052209f91cc3b0574d2fd634add8fa329d0c2e","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"first"},"history":[{"started_at":1798689671.3738563,"nodes":[{"replica_id":1,"share":{"whole":true},"ended":true,"usage":{"cpu_seconds":0.0021,"peak_memory_mib":18.6}}],"exit_code":0,"ended_at":1798689671.3884919}],"cache_key":"13c42656c0f8a3635569c765f7c6c9d754dfa076","started_at":1798689671.3738563,"ended_at":1798689671.3885162}','11045
');
INSERT INTO "warmfleet_jobs" VALUES(7,'eb044b0148eab7ecc6f1766558b6c64004e549c8','b7032513','removed',NULL,'b35b86bceecba0ae403b81860de17111ece6d5e9',NULL,'recorded','dag','ended','first',-1,NULL,NULL,NULL,'SUCCEEDED',1.79868967140899467475e+09,NULL,'{"id":7,"kind":"command","digest":"eb044b0148eab7ecc6f1766558b6c64004e549c8","pool_id":"b7032513","submitted_at":1798689671.4089246,"pool":"removed","status":"SUCCEEDED","reason":"It reuses the result of job 6.","key":"b35b86bceecba0ae403b81860de17111ece6d5e9","owner":{"deployment":"recorded","dag_id":"dag","run_id":"ended"},"work":{"task_id":"first"},"cache_key":"13c42656c0f8a3635569c765f7c6c9d754dfa076","cached_from":6,"started_at":1798689671.4089947,"ended_at":1798689671.4089947}','11045
');
INSERT INTO "warmfleet_jobs" VALUES(8,'61d427f95d7acd9c3997587f3fe4811486793643','81269e99','pool',NULL,'5f4b01a148e4e96e2777c351234390eec9518a87',NULL,'recorded','dag','run','task',-1,NULL,NULL,NULL,'PENDING',NULL,NULL,'{"id":8,"kind":"command","digest":"61d427f95d7acd9c3997587f3fe4811486793643","pool_id":"81269e99","submitted_at":1798689671.5729306,"pool":"pool","key":"5f4b01a148e4e96e2777c351234390eec9518a87","owner":{"deployment":"recorded","dag_id":"dag","run_id":"run"},"work":{"task_id":"task"}}',NULL);
CREATE TABLE warmfleet_past_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_past_replicas" VALUES('b7032513',1,1.79868967151175236703e+09,'{"id":1,"name":"wf-5dc2e89c-b7032513-1","status":"SHUTTING_DOWN","reason":"The pool ''removed'' was taken down.","version":1,"gone":true,"backend":"local","infra":"local","resources":"a task slot","pid":19218,"created_at":1798689670.9849913,"ready_at":1798689671.3736997,"ready_log_size":0,"ended_at":1798689671.5117524}');
CREATE TABLE warmfleet_removed_fleets (
	id TEXT NOT NULL, 
	name TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	deployment TEXT, 
	dag_id TEXT, 
	run_id TEXT, 
	one_off_job BIGINT, 
	removed_at DOUBLE NOT NULL, 
	summary TEXT NOT NULL, 
	versions TEXT NOT NULL, 
	samples TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "warmfleet_removed_fleets" VALUES('b7032513','removed','pool',NULL,NULL,NULL,NULL,1.79868967151292443278e+09,'{"id":"b7032513","controller_id":"5dc2e89c","name":"removed","kind":"pool","status":"REMOVED","reason":"The pool ''removed'' was taken down.","registered":false,"ready":false,"version":1,"live_version":1,"versions":[{"number":1,"status":"LIVE","mode":"rolling","min_replicas":1,"max_replicas":1,"created_at":1798689670.9834456}],"ready_replicas":0,"target":0,"min_replicas":1,"max_replicas":1,"can_autoscale":true,"policy":"fixed at 1","requested_resources":"a task slot","created_at":1798689670.9834144,"ready_at":1798689671.3747628,"removed_at":1798689671.5129244,"revision":10000000093}','[{"number":1,"status":"LIVE","mode":"rolling","min_replicas":1,"max_replicas":1,"created_at":1798689670.9834456,"text":"pool: {}\nresources:\n  hourly_cost: 2\n","spec":{"name":null,"requirements":null,"requirements_max_age":null,"setup":null,"run":null,"workdir":null,"file_mounts":{},"envs":{},"secrets":{},"num_nodes":1,"volumes":{},"config":{},"timeout":null,"resources":[{"infra":{"cloud":null,"region":null,"zone":null},"cpus":null,"memory":null,"accelerator":null,"use_spot":false,"hourly_cost":2.0,"image_id":null,"ports":[],"hardware":{}}],"resources_ordered":false,"priority":0,"enforce_memory":false,"job_recovery":{"strategy":"eager_next_region","max_restarts_on_errors":0,"recover_on_exit_codes":[]},"service":null,"pool":{"min_replicas":1,"max_replicas":1,"upscale_delay_seconds":null,"downscale_delay_seconds":null,"idle_timeout":null,"max_lifetime":null,"queue_length_threshold":null,"tasks_per_worker":16},"warnings":[],"filled_in":[]}}]','[]');
CREATE TABLE warmfleet_replicas (
	fleet_id TEXT NOT NULL, 
	id BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, id)
);
INSERT INTO "warmfleet_replicas" VALUES('81269e99',1,'{"fleet_id":"81269e99","id":1,"name":"wf-5dc2e89c-81269e99-1","version":1,"template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","backend":"local","choices":[0],"infra":"local","resources":"a task slot","created_at":1798689670.1720824,"status":"SHUTTING_DOWN","reason":"The pool needs only 0.","handle":{"host":["recorded","","/replicas","",""],"pid":19207},"launch_began_at":1798689670.1724422,"launched":true,"granted_host":"127.0.0.1","metered_until":1798689671.5569148,"session":"6cc643528bda91cca8ed872c","protocol":1,"shape":{"cpus":2.0,"memory_gib":23.53781509399414},"host":"127.0.0.1","ready_at":1798689670.7591727,"ready_log_size":0,"ending":"SHUTTING_DOWN","ended_at":1798689671.6379886}');
CREATE TABLE warmfleet_resolutions (
	id TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE warmfleet_reuses (
	source_id BIGINT NOT NULL, 
	job_id BIGINT NOT NULL, 
	PRIMARY KEY (source_id, job_id)
);
INSERT INTO "warmfleet_reuses" VALUES(6,7);
CREATE TABLE warmfleet_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT warmfleet_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "warmfleet_schema" VALUES('0002');
CREATE TABLE warmfleet_versions (
	fleet_id TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (fleet_id, number)
);
INSERT INTO "warmfleet_versions" VALUES('81269e99',1,'{"fleet_id":"81269e99","number":1,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{},\"text\":\"pool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrNdOGhJ_sksZGB092R5OBCS4fb2tdIlQ67JpIn_e-K1wmT3As2WLjKJeqlUdclQwATpM66reT3pkkpRbiGQu1svD423gYLUIsNBT5IQUy-e2aH-LNyKuaVQUnWUQ4DRP4U1FLF6Vv3BJYQIG-s91Qt1OH7WHiusTqzHdleGyumA53Qb9lEQlOziM1K7Bj9DssVdrY","digest":"e9a64f6dc328ae809a8dd928caac1bef35cc3ce6","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"7246f2e7d7a09e0a214e67c37d217c81","created_at":1798689670.1676695,"status":"RETIRED","reason":"Version 2 took over.","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('81269e99',2,'{"fleet_id":"81269e99","number":2,"body":"{\"secrets\":{\"OF_POOL\":\"***\"},\"pool\":{\"min_replicas\":0,\"max_replicas\":0},\"text\":\"# Resized since to 0.\\npool: {}\\nsecrets:\\n  OF_POOL: ''***''\\n\"}","sealed":"gAAAAABrNdOH6NWAJJZ89_MwCgrbzrbP4Vjdh_9UiTWnuy8KhJe_l_R0cz4C7hye-VTfjtEjLBMk0DdjnA7mM9vJwBkcCDD7qwDwRRAyP4kECgXQ4CEwk1FNycRY0ZgpflPet72R3uYklgYelFJstCx8pSQLWSDIvKkyZ_foE_fOryErJSQbNa87NVvPBVaacoEm0UPlAWCGu_v-zyCqLRLtOdpr1s2zve4sWT6zxch-WnvWUq9DCbqiv4xykQVRsdg5hMj58RR6SBtS3o_6ioHnhZNZDHtPMA==","digest":"d363b5e5cfdd2ddc784891ff7b10a9638f2a5f59","template":"0bbb80c612f48945f926799d14afc3b9ea6b498d","request_id":"9fa254f4","created_at":1798689671.539861,"status":"LIVE","open":true,"proven":true}');
INSERT INTO "warmfleet_versions" VALUES('6bcdfed3',1,'{"fleet_id":"6bcdfed3","number":1,"body":"{\"run\":\"exec python -m http.server -b 127.0.0.1 $PORT\",\"service\":{\"min_replicas\":0,\"port\":80,\"target_qps_per_replica\":1.0,\"load_balancer\":{\"auth_token\":\"***\"}},\"text\":\"service:\\n  ports: 80\\n  replica_policy:\\n    min_replicas: 0\\n    max_replicas: 1\\n    target_qps_per_replica: 1\\n  load_balancer:\\n    auth_token: ''***''\\nrun: exec python -m http.server -b 127.0.0.1 $PORT\\n\"}","sealed":"gAAAAABrNdOH1r7StzNEDdXgyr25h6XqSLiA3GWji053T0QfUeIP9aPBkpVdH19kjIJeEZnP7W-0E6dq13mzAIPkxrEmj52DQkpNbj1ijygk4fZ9kVieGZOWirWvH6RRjhx5gQV1LMlrT0MQrNywMEU7ZXKgbFkTBSQav7tyawI5VGWspRGi7bQvP-LL0gcXqRskvyUVo5sxf4LlqykOX_WxhBl-KNKfXEMmcaoThISJ4BgmpC0IetHdYr5RVlmxwNUJ6afQ2Sw1JbHPlSrWaxxpCO-6xAmdT680Z3UToGow3Dy8yT2TXnJ23qC7a6KvzlDKhVSIgSEgp2itMkfTcxHLib2HMSPcsTLw2erPfMk7U8Pa_6F7r0KguORwOKiFgvBUl6pHs2uTEpnjusOnaXry1RwvwPVqGCaKTNdCwPSR_Kae_EoqOW0IfqrCcdOb_JrzIag6DvOviBeHO4DqOKv28-BMSoD7yjILmwwJ8L9GKMB1Fikfw1v1QLphASs7kSY83Lu_iDZJYuHGTA9-wkbiQU2jrMvyfgPfetKt78P86KPJPM_M1qhNeoiGILbJjvobFuvjPKhnghDMp_q13oa-tnNFf_dGKA==","digest":"1e2c6b15776af177c438e5f01134bd9142951d91","template":"15fb2134efa4588874c5a65e930c7c260534ee88","request_id":"0a70a9bfcba93f4cf9818c468bb707fd","created_at":1798689671.6474822,"status":"LIVE","open":true}');
CREATE TABLE warmfleet_worker_time (
	boot BIGINT NOT NULL, 
	number BIGINT NOT NULL, 
	day TEXT NOT NULL, 
	fleet TEXT NOT NULL, 
	deployment TEXT, 
	dag_id TEXT, 
	run_id TEXT, 
	task_id TEXT, 
	busy_seconds DOUBLE NOT NULL, 
	idle_seconds DOUBLE NOT NULL, 
	unpriced_seconds DOUBLE NOT NULL, 
	priced_cost DOUBLE, 
	PRIMARY KEY (boot, number)
);
INSERT INTO "warmfleet_worker_time" VALUES(1,0,'2026-12-31','removed',NULL,NULL,NULL,NULL,0.0,5.1203823089599609375e-01,0.0,2.84465683831108947718e-04);
INSERT INTO "warmfleet_worker_time" VALUES(1,1,'2026-12-31','removed','recorded','dag','run','first',1.45847797393798828125e-02,0.0,0.0,8.10265541076660142719e-06);
INSERT INTO "warmfleet_worker_time" VALUES(1,2,'2026-12-31','pool',NULL,NULL,NULL,NULL,1.47177457809448242187e-01,1.31842732429504394531e+00,1.4656047821044921875e+00,NULL);
CREATE INDEX warmfleet_jobs_by_pool ON warmfleet_jobs (pool_id, id);
CREATE INDEX warmfleet_jobs_by_status ON warmfleet_jobs (status) WHERE status NOT IN ('PENDING', 'STARTING', 'RUNNING', 'SUCCEEDED');
CREATE INDEX warmfleet_jobs_by_end ON warmfleet_jobs (ended_at);
CREATE INDEX warmfleet_jobs_by_key ON warmfleet_jobs ("key") WHERE key IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_request ON warmfleet_jobs (request_id) WHERE request_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_run ON warmfleet_jobs (dag_id, run_id) WHERE dag_id IS NOT NULL;
CREATE INDEX warmfleet_jobs_by_chunk ON warmfleet_jobs (root_id, chunk) WHERE root_id IS NOT NULL;
CREATE INDEX warmfleet_removed_fleets_by_end ON warmfleet_removed_fleets (removed_at);
CREATE INDEX warmfleet_removed_fleets_by_name ON warmfleet_removed_fleets (name);
CREATE INDEX warmfleet_removed_fleets_by_run ON warmfleet_removed_fleets (dag_id, run_id);
CREATE INDEX warmfleet_worker_time_by_day ON warmfleet_worker_time (day);
CREATE INDEX warmfleet_worker_time_by_run ON warmfleet_worker_time (dag_id, run_id);
COMMIT;
