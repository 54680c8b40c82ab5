PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE _sqlx_migrations (
    version BIGINT PRIMARY KEY,
    description TEXT NOT NULL,
    installed_on TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP,
    success BOOLEAN NOT NULL,
    checksum BLOB NOT NULL,
    execution_time BIGINT NOT NULL
);
INSERT INTO _sqlx_migrations VALUES(1,'runs','2027-01-04 19:24:35',1,X'b1d5c2c6a4c3dc406c9f386e09648ed629fb4fedad8bcd15cc517caa4ecfac7bd92a2567ec52dba48f64e2a9c4c1da74',2204937);
INSERT INTO _sqlx_migrations VALUES(2,'wakes','2027-01-04 19:24:35',1,X'8545fc34b9dff4279bb6bd8a4f7c39197b60b321de3a80b94dcf5170df179873608ccfb0d7fbe8eb2542e2cbd5d9adf5',1177505);
INSERT INTO _sqlx_migrations VALUES(3,'tokens','2027-01-04 19:24:35',1,X'652c18b923db65fdbd1390948ad2638bfeb43ae76bbdeea3cb542273dbd42e6bf5aa7da0cbb77cad9174474d906b27a8',755166);
INSERT INTO _sqlx_migrations VALUES(4,'queues','2027-01-04 19:24:35',1,X'069ede3224f097f55155c29b47bbcc9eb63fa3d3f645d3ce5abf54b23c6dcbdc3186088ed456fe2a37c8cbc1281b1d00',1488129);
INSERT INTO _sqlx_migrations VALUES(5,'learning','2027-01-04 19:24:35',1,X'5552fb130d5fddd5f2f29f3bdc1f96dfce3d5bf1da354e1dca7828ed0a9425c6410c392b22e92d855b7b0ea6d0af9d38',596960);
INSERT INTO _sqlx_migrations VALUES(7,'page','2027-01-04 19:24:35',1,X'52afe6b4c4a88359ba86491363d59d8eb419dcdb79c7b61df5ed7c71cd8da15c8790046fc698ed8c1c4a022e1fe587d5',642858);
INSERT INTO _sqlx_migrations VALUES(8,'search','2027-01-04 19:24:35',1,X'c1c8a24046f64fa268d32b17d798a7d507e537f5ba8833bd2a4e5a56f9ccf8b348db072aa94a52dd469ebdfd2cc77659',1073981);
INSERT INTO _sqlx_migrations VALUES(10,'audit','2027-01-04 19:24:35',1,X'dc9c1663724b08a62b423a3785faec3b4f53adb6a1c16bcfdad8dad99215ea97a51cf3fe890b7993367963f9d5d8f958',1408109);
CREATE TABLE event_rows (
    pk        INTEGER PRIMARY KEY,
    at        BIGINT NOT NULL,
    iteration BIGINT NOT NULL,
    kind      TEXT NOT NULL,
    payload   TEXT NOT NULL
);
INSERT INTO event_rows VALUES(1,1799090675552,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(2,1799090675552,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(3,1799090675555,0,'loop_step','{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.000188}');
INSERT INTO event_rows VALUES(4,1799090675559,1,'loop_step','{"iteration":1,"action":null,"observation":null,"failed":false,"goal_met":true,"detail":null,"score":null,"tokens":0,"cost_usd":null,"duration":0.003108}');
INSERT INTO event_rows VALUES(5,1799090675559,2,'loop_end','{"status":"succeeded","stop":"goal_met","reason":"goal met","iterations":2,"tokens_used":0,"cost_usd":null}');
INSERT INTO event_rows VALUES(6,1799090675577,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(7,1799090675577,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(8,1799090675579,0,'loop_step','{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.00023}');
INSERT INTO event_rows VALUES(9,1799090675579,1,'loop_end','{"status":"stopped","stop":"max_iterations","reason":"reached max iterations (1/1)","iterations":1,"tokens_used":0,"cost_usd":null}');
INSERT INTO event_rows VALUES(10,1799090675599,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(11,1799090675599,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(12,1799090675608,0,'loop_progress','{"stage":"gather","active":0.00701671}');
INSERT INTO event_rows VALUES(13,1799090675608,0,'loop_end','{"status":"failed","stop":null,"reason":"gather failed: `test -e ~/upgraded && echo go` exited with code 1","iterations":0,"tokens_used":0,"cost_usd":null}');
INSERT INTO event_rows VALUES(14,1799090675620,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(15,1799090675620,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(16,1799090675622,0,'loop_progress','{"stage":"act","active":0.000016024,"command":"test -e ~/upgraded || sleep 600"}');
INSERT INTO event_rows VALUES(17,1799090675622,0,'loop_gate','{"key":"gate-0","run_id":"cancelled","kind":"action","status":"pending","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.622Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(18,1799090675642,0,'loop_request','{"intent":"cancel","by":"admin"}');
INSERT INTO event_rows VALUES(19,1799090675642,0,'loop_gate_status','{"key":"gate-0","status":"void"}');
INSERT INTO event_rows VALUES(20,1799090675642,0,'loop_end','{"status":"cancelled","stop":null,"reason":"cancelled by admin","iterations":0,"tokens_used":0,"cost_usd":null}');
INSERT INTO event_rows VALUES(21,1799090675653,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(22,1799090675653,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(23,1799090675655,0,'loop_step','{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.000197}');
INSERT INTO event_rows VALUES(24,1799090675655,1,'loop_wait','{"until":"2037-01-01T19:24:35.655Z","reason":"waiting for the interval"}');
INSERT INTO event_rows VALUES(25,1799090675673,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(26,1799090675678,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(27,1799090675694,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(28,1799090675711,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(29,1799090675711,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(30,1799090675713,0,'loop_progress','{"stage":"act","active":0.000016424,"command":"test -e ~/upgraded || sleep 600"}');
INSERT INTO event_rows VALUES(31,1799090675713,0,'loop_gate','{"key":"gate-0","run_id":"gated","kind":"action","status":"pending","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.713Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(32,1799090675730,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(33,1799090675730,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(34,1799090675732,0,'loop_step','{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.000186}');
INSERT INTO event_rows VALUES(35,1799090675732,1,'loop_gate','{"key":"escalation-0","run_id":"escalated","kind":"escalation","status":"pending","action":null,"reason":"the goal is not met yet (iterations: 1); go on?","created_at":"2027-01-04T19:24:35.732Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(36,1799090675749,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(37,1799090675749,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(38,1799090675751,0,'loop_step','{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":true,"detail":null,"score":null,"tokens":0,"cost_usd":null,"duration":0.000171}');
INSERT INTO event_rows VALUES(39,1799090675751,1,'loop_progress','{"stage":"finish","action":"echo shipped","command":"echo shipped"}');
INSERT INTO event_rows VALUES(40,1799090675751,1,'loop_gate','{"key":"finish-0","run_id":"finishing","kind":"finish","status":"pending","action":"echo shipped","reason":"the check passed; finish needs approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.751Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(41,1799090675769,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(42,1799090675769,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(43,1799090675771,0,'loop_progress','{"stage":"act","active":0.000018608,"command":"test -e ~/upgraded || sleep 600"}');
INSERT INTO event_rows VALUES(44,1799090675771,0,'loop_gate','{"key":"gate-0","run_id":"deploying","kind":"action","status":"pending","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.771Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(45,1799090675784,0,'loop_progress','{"stage":"act","active":0.104563665}');
INSERT INTO event_rows VALUES(46,1799090675793,0,'loop_answer','{"key":"gate-0","answer":{"decision":"approve","payload":null,"note":"go ahead"},"by":"admin"}');
INSERT INTO event_rows VALUES(47,1799090675793,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(48,1799090675793,0,'loop_progress','{"stage":"act","active":0.000018608,"command":"test -e ~/upgraded || sleep 600","approved":true}');
INSERT INTO event_rows VALUES(49,1799090675793,0,'loop_gate_status','{"key":"gate-0","status":"executing"}');
INSERT INTO event_rows VALUES(50,1799090675816,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(51,1799090675816,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(52,1799090675817,0,'reflexion_begin','{"evaluator":null,"memory":"deploys"}');
INSERT INTO event_rows VALUES(53,1799090675817,0,'episode_begin','{"episode":0,"run_id":"learning~0","epoch":0,"evaluator_version":null}');
INSERT INTO event_rows VALUES(54,1799090675817,0,'loop_progress','{"stage":"episode","active":0.000012078}');
INSERT INTO event_rows VALUES(55,1799090675820,0,'loop_progress','{"stage":"episode","active":0.002623802,"episode":{"lessons":"","report":null,"was_stopped":false,"reflection":{"reward":null,"draft":null,"judged":null,"proposal":null,"probe_scores":[],"probe_error":null}}}');
INSERT INTO event_rows VALUES(56,1799090675821,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(57,1799090675821,0,'loop_inherit','{"place":null,"baseline":null,"files":null,"last_check":null,"guidance":[],"asked":{}}');
INSERT INTO event_rows VALUES(58,1799090675821,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(59,1799090675837,0,'loop_step','{"iteration":0,"action":"look","observation":null,"failed":false,"goal_met":false,"detail":"`test -e ~/upgraded` exited with code 1","score":null,"tokens":0,"cost_usd":null,"duration":0.01229}');
INSERT INTO event_rows VALUES(60,1799090675837,1,'loop_end','{"status":"stopped","stop":"max_iterations","reason":"reached max iterations (1/1)","iterations":1,"tokens_used":0,"cost_usd":null}');
INSERT INTO event_rows VALUES(61,1799090675841,0,'lesson_decision','{"episode":0,"stored":true,"reason":"it cites step 0","lesson":"An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","provenance":"f8cf0919d6a79fd48b55e937"}');
INSERT INTO event_rows VALUES(62,1799090675841,0,'episode_end','{"episode":0,"run_id":"learning~0","epoch":0,"evaluator_version":null,"status":"stopped","stop":"max_iterations","reason":"reached max iterations (1/1)","iterations":1,"signal":{"score":0.0,"components":{},"backed":true},"score":0.0,"reward":null,"lesson":{"id":"44ae6299288bf07e3ee0d918","text":"An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","support":1.0,"run_id":"learning","episode":0,"iteration":0,"provenance":"f8cf0919d6a79fd48b55e937","memory_episode":0},"tokens":0,"cost_usd":null,"duration":0.023726671,"converged":false,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"escalate":null,"legacy":{"last_step":{"iteration":0,"action":"look","observation":null,"failed":false,"goal_met":false,"detail":"`test -e ~/upgraded` exited with code 1","score":null,"tokens":0,"cost_usd":null,"duration":0.01229},"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":["- Attempt 1 → not passed: `test -e ~/upgraded` exited with code 1"],"files":null,"checkpoint":null,"ran_approved":false}}');
INSERT INTO event_rows VALUES(63,1799090675843,1,'episode_begin','{"episode":1,"run_id":"learning~1","epoch":0,"evaluator_version":null}');
INSERT INTO event_rows VALUES(64,1799090675843,1,'loop_progress','{"stage":"episode","active":0.001576911}');
INSERT INTO event_rows VALUES(65,1799090675844,1,'loop_progress','{"stage":"episode","active":0.002793755,"episode":{"lessons":"- An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","report":null,"was_stopped":false,"reflection":{"reward":null,"draft":null,"judged":null,"proposal":null,"probe_scores":[],"probe_error":null}}}');
INSERT INTO event_rows VALUES(66,1799090675845,0,'loop_begin','{"by":"admin"}');
INSERT INTO event_rows VALUES(67,1799090675845,0,'loop_inherit','{"place":null,"baseline":null,"files":null,"last_check":["`test -e ~/upgraded` exited with code 1",false],"guidance":[],"asked":{}}');
INSERT INTO event_rows VALUES(68,1799090675845,0,'loop_claim','{"node":"20622-cf139b7c"}');
INSERT INTO event_rows VALUES(69,1799090675850,0,'loop_progress','{"stage":"act","active":0.003373048,"action":"deploy"}');
INSERT INTO event_rows VALUES(70,1799090675850,0,'loop_gate','{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
INSERT INTO event_rows VALUES(71,1799090675853,1,'loop_progress','{"stage":"episode","active":0.011900499,"episode":{"lessons":"- An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","report":{"state":{"status":"paused","stop":null,"reason":"it matches the gate rule `deploy`"},"pending":{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"due":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.003373048,"warnings":[],"signal":{"score":0.0,"components":{},"backed":false},"steps":[],"legacy":{"last_step":null,"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":[],"files":null,"checkpoint":null,"ran_approved":false}},"was_stopped":false,"reflection":{"reward":null,"draft":null,"judged":null,"proposal":null,"probe_scores":[],"probe_error":null}}}');
INSERT INTO event_rows VALUES(72,1799090675853,1,'loop_gate','{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}');
CREATE TABLE recent_positions (position BIGINT PRIMARY KEY, pk BIGINT NOT NULL) WITHOUT ROWID;
INSERT INTO recent_positions VALUES(4294967297,1);
INSERT INTO recent_positions VALUES(4294967298,2);
INSERT INTO recent_positions VALUES(4294967299,3);
INSERT INTO recent_positions VALUES(4294967300,4);
INSERT INTO recent_positions VALUES(4294967301,5);
INSERT INTO recent_positions VALUES(8589934593,6);
INSERT INTO recent_positions VALUES(8589934594,7);
INSERT INTO recent_positions VALUES(8589934595,8);
INSERT INTO recent_positions VALUES(8589934596,9);
INSERT INTO recent_positions VALUES(12884901889,10);
INSERT INTO recent_positions VALUES(12884901890,11);
INSERT INTO recent_positions VALUES(12884901891,12);
INSERT INTO recent_positions VALUES(12884901892,13);
INSERT INTO recent_positions VALUES(17179869185,14);
INSERT INTO recent_positions VALUES(17179869186,15);
INSERT INTO recent_positions VALUES(17179869187,16);
INSERT INTO recent_positions VALUES(17179869188,17);
INSERT INTO recent_positions VALUES(17179869189,18);
INSERT INTO recent_positions VALUES(17179869190,19);
INSERT INTO recent_positions VALUES(17179869191,20);
INSERT INTO recent_positions VALUES(21474836481,21);
INSERT INTO recent_positions VALUES(21474836482,22);
INSERT INTO recent_positions VALUES(21474836483,23);
INSERT INTO recent_positions VALUES(21474836484,24);
INSERT INTO recent_positions VALUES(25769803777,25);
INSERT INTO recent_positions VALUES(25769803778,26);
INSERT INTO recent_positions VALUES(25769803779,45);
INSERT INTO recent_positions VALUES(30064771073,27);
INSERT INTO recent_positions VALUES(34359738369,28);
INSERT INTO recent_positions VALUES(34359738370,29);
INSERT INTO recent_positions VALUES(34359738371,30);
INSERT INTO recent_positions VALUES(34359738372,31);
INSERT INTO recent_positions VALUES(38654705665,32);
INSERT INTO recent_positions VALUES(38654705666,33);
INSERT INTO recent_positions VALUES(38654705667,34);
INSERT INTO recent_positions VALUES(38654705668,35);
INSERT INTO recent_positions VALUES(42949672961,36);
INSERT INTO recent_positions VALUES(42949672962,37);
INSERT INTO recent_positions VALUES(42949672963,38);
INSERT INTO recent_positions VALUES(42949672964,39);
INSERT INTO recent_positions VALUES(42949672965,40);
INSERT INTO recent_positions VALUES(47244640257,41);
INSERT INTO recent_positions VALUES(47244640258,42);
INSERT INTO recent_positions VALUES(47244640259,43);
INSERT INTO recent_positions VALUES(47244640260,44);
INSERT INTO recent_positions VALUES(47244640261,46);
INSERT INTO recent_positions VALUES(47244640262,47);
INSERT INTO recent_positions VALUES(47244640263,48);
INSERT INTO recent_positions VALUES(47244640264,49);
INSERT INTO recent_positions VALUES(51539607553,50);
INSERT INTO recent_positions VALUES(51539607554,51);
INSERT INTO recent_positions VALUES(51539607555,52);
INSERT INTO recent_positions VALUES(51539607556,53);
INSERT INTO recent_positions VALUES(51539607557,54);
INSERT INTO recent_positions VALUES(51539607558,55);
INSERT INTO recent_positions VALUES(51539607559,61);
INSERT INTO recent_positions VALUES(51539607560,62);
INSERT INTO recent_positions VALUES(51539607561,63);
INSERT INTO recent_positions VALUES(51539607562,64);
INSERT INTO recent_positions VALUES(51539607563,65);
INSERT INTO recent_positions VALUES(51539607564,71);
INSERT INTO recent_positions VALUES(51539607565,72);
INSERT INTO recent_positions VALUES(55834574849,56);
INSERT INTO recent_positions VALUES(55834574850,57);
INSERT INTO recent_positions VALUES(55834574851,58);
INSERT INTO recent_positions VALUES(55834574852,59);
INSERT INTO recent_positions VALUES(55834574853,60);
INSERT INTO recent_positions VALUES(60129542145,66);
INSERT INTO recent_positions VALUES(60129542146,67);
INSERT INTO recent_positions VALUES(60129542147,68);
INSERT INTO recent_positions VALUES(60129542148,69);
INSERT INTO recent_positions VALUES(60129542149,70);
CREATE TABLE filed_positions (position BIGINT PRIMARY KEY, pk BIGINT NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (
    pk          INTEGER PRIMARY KEY AUTOINCREMENT,
    id          TEXT NOT NULL UNIQUE,
    request_key TEXT,
    title       TEXT NOT NULL,
    lane        TEXT NOT NULL,
    turn_key    TEXT,
    turn_folder TEXT,
    status      TEXT NOT NULL,
    owner       TEXT,
    due_at      BIGINT,
    ended_at    BIGINT,
    seq         BIGINT NOT NULL,
    state       TEXT NOT NULL
);
INSERT INTO runs VALUES(1,'succeeded',NULL,'succeeded','',NULL,NULL,'succeeded',NULL,NULL,1799090675559,5,'{"status":"succeeded","owner":null,"due":null,"reason":"goal met","stopped_by":"goal_met","ended_at":"2027-01-04T19:24:35.559Z","requested":null,"limits":null,"iterations":2,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.003296,"last_step":{"iteration":1,"action":null,"observation":null,"failed":false,"goal_met":true,"detail":null,"score":null,"tokens":0,"cost_usd":null,"duration":0.003108},"last_check":["",true],"attempts":["- Attempt 1 → not passed: not yet","- Attempt 2 → passed"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.000188],[0.0,0.003108]],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"passed"}}');
INSERT INTO runs VALUES(2,'stopped',NULL,'stopped','',NULL,NULL,'stopped',NULL,NULL,1799090675579,4,'{"status":"stopped","owner":null,"due":null,"reason":"reached max iterations (1/1)","stopped_by":"max_iterations","ended_at":"2027-01-04T19:24:35.579Z","requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.00023,"last_step":{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.00023},"last_check":["not yet",false],"attempts":["- Attempt 1 → not passed: not yet"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.00023]],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"boundary"}}');
INSERT INTO runs VALUES(3,'failed',NULL,'failed','',NULL,NULL,'failed',NULL,NULL,1799090675608,4,'{"status":"failed","owner":null,"due":null,"reason":"gather failed: `test -e ~/upgraded && echo go` exited with code 1","stopped_by":null,"ended_at":"2027-01-04T19:24:35.608Z","requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"gather","active":0.00701671}}');
INSERT INTO runs VALUES(4,'cancelled',NULL,'cancelled','',NULL,NULL,'cancelled',NULL,NULL,1799090675642,7,'{"status":"cancelled","owner":null,"due":null,"reason":"cancelled by admin","stopped_by":null,"ended_at":"2027-01-04T19:24:35.642Z","requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"gate-0","run_id":"cancelled","kind":"action","status":"void","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.622Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"action":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"act","active":0.000016024,"command":"test -e ~/upgraded || sleep 600"}}');
INSERT INTO runs VALUES(5,'waiting',NULL,'waiting','',NULL,NULL,'waiting',NULL,2114450675655,NULL,4,'{"status":"waiting","owner":null,"due":"2037-01-01T19:24:35.655Z","reason":"waiting for the interval","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.000197,"last_step":{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.000197},"last_check":["not yet",false],"attempts":["- Attempt 1 → not passed: not yet"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.000197]],"spikes_in_a_row":0,"not_before":"2037-01-01T19:24:35.655Z"},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"boundary"}}');
INSERT INTO runs VALUES(6,'running',NULL,'running','','production',NULL,'running','20622-cf139b7c',NULL,NULL,2,'{"status":"running","owner":"20622-cf139b7c","due":null,"reason":null,"stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{}}');
INSERT INTO runs VALUES(7,'queued',NULL,'queued','','production',NULL,'queued',NULL,1799090675694,NULL,1,'{"status":"queued","owner":null,"due":"2027-01-04T19:24:35.694Z","reason":null,"stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{}}');
INSERT INTO runs VALUES(8,'gated',NULL,'gated','',NULL,NULL,'paused',NULL,NULL,NULL,4,'{"status":"paused","owner":null,"due":null,"reason":"every action of this run waits for approval","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"gate-0","run_id":"gated","kind":"action","status":"pending","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.713Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"action":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"act","active":0.000016424,"command":"test -e ~/upgraded || sleep 600"}}');
INSERT INTO runs VALUES(9,'escalated',NULL,'escalated','',NULL,NULL,'paused',NULL,NULL,NULL,4,'{"status":"paused","owner":null,"due":null,"reason":"the goal is not met yet (iterations: 1); go on?","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.000186,"last_step":{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":false,"detail":"not yet","score":null,"tokens":0,"cost_usd":null,"duration":0.000186},"last_check":["not yet",false],"attempts":["- Attempt 1 → not passed: not yet"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.000186]],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"escalation-0","run_id":"escalated","kind":"escalation","status":"pending","action":null,"reason":"the goal is not met yet (iterations: 1); go on?","created_at":"2027-01-04T19:24:35.732Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"escalation":1},"question":null,"escalated_at":1,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"boundary"}}');
INSERT INTO runs VALUES(10,'finishing',NULL,'finishing','',NULL,NULL,'paused',NULL,NULL,NULL,5,'{"status":"paused","owner":null,"due":null,"reason":"the check passed; finish needs approval","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.000171,"last_step":{"iteration":0,"action":null,"observation":null,"failed":false,"goal_met":true,"detail":null,"score":null,"tokens":0,"cost_usd":null,"duration":0.000171},"last_check":["",true],"attempts":["- Attempt 1 → passed"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.000171]],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"finish-0","run_id":"finishing","kind":"finish","status":"pending","action":"echo shipped","reason":"the check passed; finish needs approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.751Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"finish":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"finish","action":"echo shipped","command":"echo shipped"}}');
INSERT INTO runs VALUES(11,'deploying',NULL,'deploying','',NULL,NULL,'running','20622-cf139b7c',NULL,NULL,8,'{"status":"running","owner":"20622-cf139b7c","due":null,"reason":null,"stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":null,"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"gate-0","run_id":"deploying","kind":"action","status":"executing","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.771Z","expires_at":null,"decision":"approve","payload":null,"note":"go ahead","decided_by":"admin","decided_at":"2027-01-04T19:24:35.793Z"},"asked":{"action":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":true,"attended_at":"2027-01-04T19:24:35.793Z","baseline":null,"place":null,"files":null,"verified":null,"work":{"stage":"act","active":0.000018608,"command":"test -e ~/upgraded || sleep 600","approved":true}}');
INSERT INTO runs VALUES(12,'learning',NULL,'learning','',NULL,NULL,'paused',NULL,NULL,NULL,13,'{"status":"paused","owner":null,"due":null,"reason":"it matches the gate rule `deploy`","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.023726671,"last_step":{"iteration":0,"action":"look","observation":null,"failed":false,"goal_met":false,"detail":"`test -e ~/upgraded` exited with code 1","score":null,"tokens":0,"cost_usd":null,"duration":0.01229},"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":["- Attempt 1 → not passed: `test -e ~/upgraded` exited with code 1"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"action":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"learning":{"standing":{"episodes":1,"lessons_stored":1,"evaluator_updates":0,"recent":[0.0],"best_earlier":null},"epochs":0,"evaluator":null,"memory":{"episodes":0,"lessons":[]}},"work":{"stage":"episode","active":0.011900499,"episode":{"lessons":"- An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","report":{"state":{"status":"paused","stop":null,"reason":"it matches the gate rule `deploy`"},"pending":{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"due":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.003373048,"warnings":[],"signal":{"score":0.0,"components":{},"backed":false},"steps":[],"legacy":{"last_step":null,"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":[],"files":null,"checkpoint":null,"ran_approved":false}},"was_stopped":false,"reflection":{"reward":null,"draft":null,"judged":null,"proposal":null,"probe_scores":[],"probe_error":null}}}}');
INSERT INTO runs VALUES(13,'learning~0',NULL,'learning~0','episodes',NULL,NULL,'stopped',NULL,NULL,1799090675837,5,'{"status":"stopped","owner":null,"due":null,"reason":"reached max iterations (1/1)","stopped_by":"max_iterations","ended_at":"2027-01-04T19:24:35.837Z","requested":null,"limits":null,"iterations":1,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0.01229,"last_step":{"iteration":0,"action":"look","observation":null,"failed":false,"goal_met":false,"detail":"`test -e ~/upgraded` exited with code 1","score":null,"tokens":0,"cost_usd":null,"duration":0.01229},"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":["- Attempt 1 → not passed: `test -e ~/upgraded` exited with code 1"],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[[0.0,0.01229]],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":null,"asked":{},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"signal":{"score":0.0,"components":{},"backed":true},"work":{"stage":"boundary"}}');
INSERT INTO runs VALUES(14,'learning~1',NULL,'learning~1','episodes',NULL,NULL,'paused',NULL,NULL,NULL,5,'{"status":"paused","owner":null,"due":null,"reason":"it matches the gate rule `deploy`","stopped_by":null,"ended_at":null,"requested":null,"limits":null,"iterations":0,"usage":{"tokens":0,"cache_read_tokens":0,"priced_usd":null,"unpriced":false},"elapsed":0,"last_step":null,"last_check":["`test -e ~/upgraded` exited with code 1",false],"attempts":[],"guidance":[],"warnings":[],"streaks":{"act_failures":0,"stalls":0,"states":[],"values":[],"last_step_tokens":0},"pace":{"recent":[],"spikes_in_a_row":0,"not_before":null},"interruptions":0,"decision":{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null},"asked":{"action":1},"question":null,"escalated_at":0,"cost_questioned":false,"ran_approved":false,"baseline":null,"place":null,"files":null,"verified":null,"signal":{"score":0.0,"components":{},"backed":false},"work":{"stage":"act","active":0.003373048,"action":"deploy"}}');
CREATE TABLE run_specs (
    run    INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,
    spec   TEXT NOT NULL
);
INSERT INTO run_specs VALUES(1,'{"id":"succeeded","created_at":"2027-01-04T19:24:35.552Z","started_by":"admin","lane":""}','{"id":"succeeded","labels":{"team":"platform"},"verify":{"replies":[{"goal_met":false,"detail":"not yet"},{"goal_met":true}]},"verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(2,'{"id":"stopped","created_at":"2027-01-04T19:24:35.577Z","started_by":"admin","lane":""}','{"id":"stopped","verify":{"replies":[{"goal_met":false,"detail":"not yet"},{"goal_met":true}]},"verify_first":false,"stop":{"max_iterations":1,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(3,'{"id":"failed","created_at":"2027-01-04T19:24:35.599Z","started_by":"admin","lane":""}','{"id":"failed","verify":{"replies":[{"goal_met":true}]},"gather":"test -e ~/upgraded && echo go","verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(4,'{"id":"cancelled","created_at":"2027-01-04T19:24:35.620Z","started_by":"admin","lane":""}','{"id":"cancelled","verify":{"replies":[{"goal_met":true}]},"act":"test -e ~/upgraded || sleep 600","verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":true,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(5,'{"id":"waiting","created_at":"2027-01-04T19:24:35.653Z","started_by":"admin","lane":""}','{"id":"waiting","verify":{"replies":[{"goal_met":false,"detail":"not yet"},{"goal_met":true}]},"verify_first":false,"interval":315360000,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(6,'{"id":"running","created_at":"2027-01-04T19:24:35.673Z","started_by":"admin","lane":""}','{"id":"running","verify":{"replies":[{"goal_met":true}]},"act":"test -e ~/upgraded || sleep 600","verify_first":false,"concurrency_key":"production","stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(7,'{"id":"queued","created_at":"2027-01-04T19:24:35.694Z","started_by":"admin","lane":""}','{"id":"queued","verify":{"replies":[{"goal_met":true}]},"verify_first":false,"concurrency_key":"production","stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(8,'{"id":"gated","created_at":"2027-01-04T19:24:35.711Z","started_by":"admin","lane":""}','{"id":"gated","verify":{"replies":[{"goal_met":true}]},"act":"test -e ~/upgraded || sleep 600","verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":true,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(9,'{"id":"escalated","created_at":"2027-01-04T19:24:35.730Z","started_by":"admin","lane":""}','{"id":"escalated","verify":{"replies":[{"goal_met":false,"detail":"not yet"},{"goal_met":true}]},"verify_first":false,"stop":{"escalate_after":1,"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(10,'{"id":"finishing","created_at":"2027-01-04T19:24:35.749Z","started_by":"admin","lane":""}','{"id":"finishing","verify":{"replies":[{"goal_met":true}]},"finish":"echo shipped","verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(11,'{"id":"deploying","created_at":"2027-01-04T19:24:35.769Z","started_by":"admin","lane":""}','{"id":"deploying","verify":{"replies":[{"goal_met":true}]},"act":"test -e ~/upgraded || sleep 600","verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":true,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(12,'{"id":"learning","created_at":"2027-01-04T19:24:35.816Z","started_by":"admin","lane":""}','{"id":"learning","verify":"test -e ~/upgraded","gather":"grep -q \"episode.: *0\" \"$LOOPGATE_REQUEST\" && echo look || echo deploy","verify_first":false,"stop":{"max_iterations":1,"act_failures":3},"gate":{"on":["deploy"],"always":false,"defaults":true},"notify":{"recipient":"default"},"reflexion":{"epoch_len":4,"epsilon":0.02,"delta":0.0,"memory":{"name":"deploys","max_lessons":8,"max_chars":512,"max_bytes":4096},"stop":{"max_episodes":5,"rubric_threshold":{"target":1.0,"sustain":1}}}}');
INSERT INTO run_specs VALUES(13,'{"id":"learning~0","created_at":"2027-01-04T19:24:35.821Z","started_by":"admin","lane":"episodes","episode":{"outer_key":12,"outer_times":["2027-01-04T19:24:35.816Z","2027-01-04T19:24:35.816Z"],"episode":0,"iterations_before":0,"lessons":"","request_fields":{"episode":0},"ends_at":null}}','{"verify":"test -e ~/upgraded","gather":"grep -q \"episode.: *0\" \"$LOOPGATE_REQUEST\" && echo look || echo deploy","verify_first":false,"stop":{"max_iterations":1,"act_failures":3},"gate":{"on":["deploy"],"always":false,"defaults":true},"notify":{"recipient":"default"}}');
INSERT INTO run_specs VALUES(14,'{"id":"learning~1","created_at":"2027-01-04T19:24:35.845Z","started_by":"admin","lane":"episodes","episode":{"outer_key":12,"outer_times":["2027-01-04T19:24:35.816Z","2027-01-04T19:24:35.816Z"],"episode":1,"iterations_before":1,"lessons":"- An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","request_fields":{"episode":1},"ends_at":null}}','{"verify":"test -e ~/upgraded","gather":"grep -q \"episode.: *0\" \"$LOOPGATE_REQUEST\" && echo look || echo deploy","verify_first":false,"stop":{"max_iterations":1,"act_failures":3},"gate":{"on":["deploy"],"always":false,"defaults":true},"notify":{"recipient":"default"}}');
CREATE TABLE run_labels (
    label TEXT NOT NULL,
    run   BIGINT NOT NULL,
    PRIMARY KEY (label, run)
) WITHOUT ROWID;
INSERT INTO run_labels VALUES('team=platform',1);
CREATE TABLE decisions (
    pk         INTEGER PRIMARY KEY AUTOINCREMENT,
    asker      TEXT NOT NULL,
    name       TEXT NOT NULL,
    status     TEXT NOT NULL,
    expires_at BIGINT,
    body       TEXT NOT NULL, settled_at BIGINT NOT NULL DEFAULT 0,
    UNIQUE (asker, name)
);
INSERT INTO decisions VALUES(1,'runs/cancelled','gate-0','void',NULL,'{"key":"gate-0","run_id":"cancelled","kind":"action","status":"void","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.622Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',1799090675622);
INSERT INTO decisions VALUES(3,'runs/gated','gate-0','pending',NULL,'{"key":"gate-0","run_id":"gated","kind":"action","status":"pending","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.713Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',0);
INSERT INTO decisions VALUES(4,'runs/escalated','escalation-0','pending',NULL,'{"key":"escalation-0","run_id":"escalated","kind":"escalation","status":"pending","action":null,"reason":"the goal is not met yet (iterations: 1); go on?","created_at":"2027-01-04T19:24:35.732Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',0);
INSERT INTO decisions VALUES(5,'runs/finishing','finish-0','pending',NULL,'{"key":"finish-0","run_id":"finishing","kind":"finish","status":"pending","action":"echo shipped","reason":"the check passed; finish needs approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.751Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',0);
INSERT INTO decisions VALUES(6,'runs/deploying','gate-0','executing',NULL,'{"key":"gate-0","run_id":"deploying","kind":"action","status":"executing","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","context":{"command":true},"created_at":"2027-01-04T19:24:35.771Z","expires_at":null,"decision":"approve","payload":null,"note":"go ahead","decided_by":"admin","decided_at":"2027-01-04T19:24:35.793Z"}',1799090675793);
INSERT INTO decisions VALUES(8,'runs/learning','gate-1','pending',NULL,'{"key":"gate-1","run_id":"learning","kind":"action","status":"pending","action":"deploy","reason":"it matches the gate rule `deploy`","context":{"hook":null,"episode":1},"created_at":"2027-01-04T19:24:35.850Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',0);
INSERT INTO decisions VALUES(9,'queues/backlog','discovery-0','pending',NULL,'{"key":"discovery-0","queue":"backlog","kind":"discovery","status":"pending","action":"first","reason":"start task `first`? An edit names another task that is ready","context":{"summary":null,"triage":{"ready":["first"],"recommended":"first","blocked":[{"id":"second","unmet":["first"],"waiting_on":["first"],"unknown":[],"in_cycle":false,"reason":"blocked by first"}]}},"created_at":"2027-01-04T19:24:35.989Z","expires_at":null,"decision":null,"payload":null,"note":null,"decided_by":null,"decided_at":null}',0);
CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
);
INSERT INTO settings VALUES('base_url','http://loops.example.com');
CREATE TABLE wakes (
    pk           INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    kind         TEXT NOT NULL,
    recipient    TEXT NOT NULL,
    run_id       TEXT,
    subject      TEXT,
    payload      TEXT NOT NULL,
    created_at   BIGINT NOT NULL,
    status       TEXT NOT NULL DEFAULT 'undelivered',
    claims       BIGINT NOT NULL DEFAULT 0,
    owner        TEXT,
    nonce        TEXT,
    lease        BIGINT NOT NULL DEFAULT 0,
    lease_until  BIGINT NOT NULL DEFAULT 0,
    delivered_at BIGINT,
    next_push_at BIGINT NOT NULL DEFAULT 0,
    attempts     TEXT NOT NULL DEFAULT '[]'
);
INSERT INTO wakes VALUES(1,'lg_1a2e2291f67877cc51ace5fe4c02ccfc140','loop_done','default','succeeded','runs/succeeded','{"status":"succeeded","stop":"goal_met","reason":"goal met","iterations":2,"tokens_used":0,"cost_usd":null,"labels":{"team":"platform"}}',1799090675559,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(2,'lg_1a2e2291f7b1b5007bf81e7901ff073fa66','loop_done','default','stopped','runs/stopped','{"status":"stopped","stop":"max_iterations","reason":"reached max iterations (1/1)","iterations":1,"tokens_used":0,"cost_usd":null,"labels":{}}',1799090675579,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(3,'lg_1a2e2291f9807f7019e5be84fa5a4e8d3c0','loop_done','default','failed','runs/failed','{"status":"failed","stop":null,"reason":"gather failed: `test -e ~/upgraded && echo go` exited with code 1","iterations":0,"tokens_used":0,"cost_usd":null,"labels":{}}',1799090675608,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(4,'lg_1a2e2291fa6feaeface094a2a80d8b84f39','decision_request','default','cancelled','runs/cancelled/decisions/gate-0','{"key":"gate-0","kind":"action","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","goal":null,"labels":{}}',1799090675622,'withdrawn',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(5,'lg_1a2e2291fba1d16709be2f7f7b438614bb2','loop_done','default','cancelled','runs/cancelled','{"status":"cancelled","stop":null,"reason":"cancelled by admin","iterations":0,"tokens_used":0,"cost_usd":null,"labels":{}}',1799090675642,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(6,'lg_1a2e229200139a29d12ee0e38018818e34c','decision_request','default','gated','runs/gated/decisions/gate-0','{"key":"gate-0","kind":"action","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","goal":null,"labels":{}}',1799090675713,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(7,'lg_1a2e22920149e0ffa36c2a697f668a0d725','decision_request','default','escalated','runs/escalated/decisions/escalation-0','{"key":"escalation-0","kind":"escalation","action":null,"reason":"the goal is not met yet (iterations: 1); go on?","goal":null,"labels":{}}',1799090675732,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(8,'lg_1a2e22920273e1c717dd357593e4f01abb0','decision_request','default','finishing','runs/finishing/decisions/finish-0','{"key":"finish-0","kind":"finish","action":"echo shipped","reason":"the check passed; finish needs approval","goal":null,"labels":{}}',1799090675751,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(9,'lg_1a2e229203b859da733b0f7af762e060034','decision_request','default','deploying','runs/deploying/decisions/gate-0','{"key":"gate-0","kind":"action","action":"test -e ~/upgraded || sleep 600","reason":"every action of this run waits for approval","goal":null,"labels":{}}',1799090675771,'withdrawn',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(10,'lg_1a2e229208ae1e1a5617039f6bf11929fb7','decision_request','default','learning','runs/learning/decisions/gate-1','{"key":"gate-1","kind":"action","action":"deploy","reason":"it matches the gate rule `deploy`","goal":null,"labels":{}}',1799090675850,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
INSERT INTO wakes VALUES(11,'lg_1a2e2292115a21c0c8dcb251cba14a5fd6d','decision_request','default',NULL,'queues/backlog/decisions/discovery-0','{"key":"discovery-0","kind":"discovery","action":"first","reason":"start task `first`? An edit names another task that is ready","goal":null,"queue":"backlog","labels":{}}',1799090675989,'undelivered',0,NULL,NULL,0,0,NULL,0,'[]');
CREATE TABLE recipients (
    pk     INTEGER PRIMARY KEY AUTOINCREMENT,
    name   TEXT NOT NULL UNIQUE,
    pushed BIGINT NOT NULL,
    body   TEXT NOT NULL
);
INSERT INTO recipients VALUES(1,'default',0,'{"url":null,"secret":null,"format":"json","role":"dispatcher"}');
CREATE TABLE jobs (
    pk           INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    run          BIGINT NOT NULL,
    node         TEXT NOT NULL,
    worker       TEXT NOT NULL,
    phase        TEXT NOT NULL,
    max_claims   BIGINT NOT NULL,
    status       TEXT NOT NULL DEFAULT 'undelivered',
    claims       BIGINT NOT NULL DEFAULT 0,
    owner        TEXT,
    nonce        TEXT,
    lease        BIGINT NOT NULL DEFAULT 0,
    lease_until  BIGINT NOT NULL DEFAULT 0,
    delivered_at BIGINT,
    answer       TEXT,
    brief        TEXT NOT NULL
);
CREATE TABLE tokens (
    pk     INTEGER PRIMARY KEY AUTOINCREMENT,
    name   TEXT NOT NULL UNIQUE,
    digest TEXT NOT NULL UNIQUE,
    body   TEXT NOT NULL
);
INSERT INTO tokens VALUES(1,'reviewer','24593e5764538b12adadb00d4f5c11e405a1944819f9e618d9bb16ac02ef12f8','{"name":"reviewer","scopes":["read","decide"],"created_by":"admin","created_at":"2027-01-04T19:24:36.031Z"}');
CREATE TABLE queues (
    pk     INTEGER PRIMARY KEY AUTOINCREMENT,
    name   TEXT NOT NULL UNIQUE,
    lane   TEXT NOT NULL,
    due_at BIGINT,
    state  TEXT NOT NULL
);
INSERT INTO queues VALUES(1,'backlog','',NULL,'{"created_at":"2027-01-04T19:24:35.971Z","paused_by":null,"ends_at":null,"counts":{"pending":2,"running":0,"done":0,"parked":0,"cancelled":0},"spent":{"tokens_used":0,"cost_usd":null,"priced_usd":null,"unpriced":0,"elapsed":0},"started":0,"lines":0,"running":{},"has_ready":true,"next_retry":null,"throttled_until":null,"has_told_of_stop":false,"proposal":"discovery-0","proposals":1,"wants_proposal":false,"next_discovery":"1970-01-01T00:00:00.000Z","is_discovering":false,"has_worked":false,"discover_error":null}');
CREATE TABLE queue_settings (
    queue    INTEGER PRIMARY KEY,
    settings TEXT NOT NULL
);
INSERT INTO queue_settings VALUES(1,'{"spec":{"verify":{"replies":[{"goal_met":true}]},"verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}},"mode":"propose","concurrency":1,"max_attempts":3,"retry_after":30,"max_tasks":null,"token_budget":null,"cost_budget":null,"until":null,"discover":null,"discover_every":300}');
CREATE TABLE tasks (
    pk       INTEGER PRIMARY KEY AUTOINCREMENT,
    queue    BIGINT NOT NULL,
    id       TEXT NOT NULL,
    status   TEXT NOT NULL,
    unmet    BIGINT NOT NULL,
    retry_at BIGINT,
    failures BIGINT NOT NULL,
    priority DOUBLE PRECISION NOT NULL,
    effort   DOUBLE PRECISION NOT NULL,
    task     TEXT NOT NULL,
    progress TEXT NOT NULL,
    UNIQUE (queue, id)
);
INSERT INTO tasks VALUES(1,1,'first','pending',0,NULL,0,0.0,1.0,'{"id":"first","priority":0,"effort":1}','{"status":"pending","reason":null,"attempts":0,"failures":0,"has_conflicted":false,"retry_at":null,"run_id":null,"follows":null,"lessons":[],"baseline":null,"starts_afresh":false,"spent":{"tokens_used":0,"cost_usd":null,"priced_usd":null,"unpriced":0,"elapsed":0},"source":null}');
INSERT INTO tasks VALUES(2,1,'second','pending',1,NULL,0,0.0,1.0,'{"id":"second","priority":0,"effort":1,"depends_on":["first"]}','{"status":"pending","reason":null,"attempts":0,"failures":0,"has_conflicted":false,"retry_at":null,"run_id":null,"follows":null,"lessons":[],"baseline":null,"starts_afresh":false,"spent":{"tokens_used":0,"cost_usd":null,"priced_usd":null,"unpriced":0,"elapsed":0},"source":null}');
CREATE TABLE task_needs (
    queue BIGINT NOT NULL,
    needs TEXT NOT NULL,
    task  TEXT NOT NULL,
    PRIMARY KEY (queue, needs, task)
) WITHOUT ROWID;
INSERT INTO task_needs VALUES(1,'first','second');
CREATE TABLE task_reports (
    pk     INTEGER PRIMARY KEY,
    queue  BIGINT NOT NULL,
    report TEXT NOT NULL
);
CREATE TABLE ledger (
    queue  BIGINT NOT NULL,
    serial BIGINT NOT NULL,
    line   TEXT NOT NULL,
    PRIMARY KEY (queue, serial)
) WITHOUT ROWID;
CREATE TABLE loops (
    pk      INTEGER PRIMARY KEY AUTOINCREMENT,
    name    TEXT NOT NULL UNIQUE,
    lane    TEXT NOT NULL,
    next_at BIGINT,
    body    TEXT NOT NULL
);
INSERT INTO loops VALUES(1,'deploy','',NULL,'{"name":"deploy","spec":{"verify":{"replies":[{"goal_met":true}]},"verify_first":false,"stop":{"max_iterations":10,"act_failures":3},"gate":{"always":false,"defaults":true},"notify":{"recipient":"default"}},"schedule":null,"next_at":null,"last_run":null,"last_fired_at":null,"skipped":0}');
CREATE TABLE memories (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
INSERT INTO memories VALUES('deploys','{"episodes":1,"lessons":[{"id":"44ae6299288bf07e3ee0d918","text":"An earlier attempt failed the check with: `test -e ~/upgraded` exited with code 1","support":1.0,"run_id":"learning","episode":0,"iteration":0,"provenance":"f8cf0919d6a79fd48b55e937","memory_episode":0}]}');
CREATE TABLE passes (
    digest     TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    token      TEXT,
    expires_at BIGINT NOT NULL
);
PRAGMA writable_schema=ON;
INSERT INTO sqlite_schema(type,name,tbl_name,rootpage,sql)VALUES('table','run_titles','run_titles',0,'CREATE VIRTUAL TABLE run_titles USING fts5 (
    title, tokenize = ''trigram case_sensitive 1'', detail = none, content = '''', contentless_delete = 1
)');
CREATE TABLE IF NOT EXISTS 'run_titles_data'(id INTEGER PRIMARY KEY, block BLOB);
INSERT INTO run_titles_data VALUES(1,X'');
INSERT INTO run_titles_data VALUES(10,X'00000000ff000001000000');
CREATE TABLE IF NOT EXISTS 'run_titles_idx'(segid, term, pgno, PRIMARY KEY(segid, term)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS 'run_titles_docsize'(id INTEGER PRIMARY KEY, sz BLOB, origin INTEGER);
CREATE TABLE IF NOT EXISTS 'run_titles_config'(k PRIMARY KEY, v) WITHOUT ROWID;
INSERT INTO run_titles_config VALUES('version',4);
CREATE TABLE kept_decisions (
    pk         INTEGER PRIMARY KEY,
    settled_at BIGINT NOT NULL,
    run        BIGINT,
    body       TEXT NOT NULL
);
CREATE TABLE kept_runs (
    run    INTEGER PRIMARY KEY,
    origin TEXT NOT NULL,
    spec   TEXT NOT NULL
);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('runs',14);
INSERT INTO sqlite_sequence VALUES('wakes',11);
INSERT INTO sqlite_sequence VALUES('decisions',9);
INSERT INTO sqlite_sequence VALUES('loops',1);
INSERT INTO sqlite_sequence VALUES('queues',1);
INSERT INTO sqlite_sequence VALUES('tasks',2);
INSERT INTO sqlite_sequence VALUES('recipients',1);
INSERT INTO sqlite_sequence VALUES('tokens',1);
CREATE VIEW events AS
    SELECT position, at, iteration, kind, payload FROM filed_positions CROSS JOIN event_rows USING (pk)
    UNION ALL
    SELECT position, at, iteration, kind, payload FROM recent_positions CROSS JOIN event_rows USING (pk);
CREATE TRIGGER add_event INSTEAD OF INSERT ON events BEGIN
    SELECT RAISE(ABORT, 'the position is taken') FROM filed_positions WHERE position = new.position;
    INSERT INTO event_rows (at, iteration, kind, payload) VALUES (new.at, new.iteration, new.kind, new.payload);
    INSERT INTO recent_positions VALUES (new.position, last_insert_rowid());
END;
CREATE TRIGGER file_positions AFTER INSERT ON recent_positions WHEN new.pk % 1024 = 0 BEGIN
    INSERT INTO filed_positions SELECT position, pk FROM recent_positions;
    DELETE FROM recent_positions WHERE pk <= new.pk;
END;
CREATE UNIQUE INDEX runs_by_request_key ON runs (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, pk);
CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX runs_by_due ON runs (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at, pk) WHERE ended_at IS NOT NULL;
CREATE UNIQUE INDEX runs_turn_key ON runs (turn_key) WHERE owner IS NOT NULL AND turn_key IS NOT NULL;
CREATE UNIQUE INDEX runs_turn_folder ON runs (turn_folder) WHERE owner IS NOT NULL AND turn_folder IS NOT NULL;
CREATE INDEX decisions_by_expiry ON decisions (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX wakes_by_status ON wakes (status, pk);
CREATE INDEX wakes_by_recipient ON wakes (recipient, status, pk);
CREATE INDEX wakes_claimed ON wakes (lease_until) WHERE lease_until > 0;
CREATE INDEX wakes_to_push ON wakes (recipient, next_push_at, pk) WHERE status = 'undelivered';
CREATE INDEX wakes_to_withdraw ON wakes (subject) WHERE kind = 'decision_request';
CREATE INDEX jobs_by_run ON jobs (run);
CREATE INDEX jobs_to_offer ON jobs (worker, pk) WHERE status = 'undelivered';
CREATE INDEX queues_by_due ON queues (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX tasks_by_status ON tasks (queue, status, pk);
CREATE INDEX tasks_ready ON tasks (queue, failures, priority DESC, effort, id)
    WHERE status = 'pending' AND unmet = 0 AND retry_at IS NULL;
CREATE INDEX tasks_blocked ON tasks (queue, id) WHERE status = 'pending' AND unmet > 0;
CREATE INDEX tasks_by_retry ON tasks (queue, retry_at) WHERE retry_at IS NOT NULL;
CREATE INDEX loops_by_next ON loops (lane, next_at) WHERE next_at IS NOT NULL;
CREATE INDEX decisions_by_asker ON decisions (asker, pk);
CREATE VIEW titles_indexed (last) AS SELECT COALESCE(MAX(seq), 0) / 128 * 128 FROM sqlite_sequence WHERE name = 'runs';
CREATE TRIGGER index_titles AFTER INSERT ON runs WHEN new.pk % 128 = 0 BEGIN
    INSERT INTO run_titles (rowid, title) SELECT pk, title FROM runs WHERE pk > new.pk - 128 AND pk <= new.pk;
END;
CREATE TRIGGER forget_title AFTER DELETE ON runs BEGIN
    DELETE FROM run_titles WHERE rowid = old.pk;
END;
CREATE INDEX decisions_by_status ON decisions (status, settled_at, pk);
CREATE INDEX kept_decisions_by_time ON kept_decisions (settled_at, pk);
CREATE INDEX kept_decisions_by_run ON kept_decisions (run);
PRAGMA writable_schema=OFF;
COMMIT;
