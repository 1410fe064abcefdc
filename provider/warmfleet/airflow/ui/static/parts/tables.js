// The tables of fleets and of jobs, which several views show.

import { DEFAULT_CONNECTION, fleetAddress, jobAddress } from "../addresses.js";
import { h } from "../dom.js";
import { age, count, dateTime, duration, now, number, plainLog } from "../format.js";
import { inPageWords } from "../wording.js";
import { badge, link, meter, muted, ownerLink, table, taskLink } from "./basics.js";
import { cancelButton } from "./cancel.js";

export const HEALTH_TONES = { failed: "bad", degraded: "warn", changing: "busy", fine: "idle" };

const hasOtherConnections = (rows) => rows.some((row) => row.conn_id !== DEFAULT_CONNECTION);

export function readiness(fleet) {
  const staged = fleet.staged_replicas;
  // A failed fleet has stopped trying, so its own target is zero.
  const target = fleet.status === "FAILED" ? fleet.min_replicas : fleet.target;
  const ready = Math.min(fleet.ready_replicas - staged, target);
  const surplus = fleet.ready_replicas - staged - ready;
  const bar = meter(`${ready} of ${target} ready`, target, [["good", ready]]);
  const others = [staged > 0 && `+${staged} new`, surplus > 0 && `+${surplus} extra`].filter(Boolean);
  return [h("span.readiness", bar, `${ready} / ${target}`), others.map((text) => [" ", h("span.muted.whole", text)])];
}

export function versionText({ version, live_version: live }) {
  return live && live !== version ? `v${live} → v${version}` : `v${version}`;
}

export const timeLeft = ({ expires_at }) => expires_at && duration(Math.max(1, Math.round(expires_at - now())));
export const endpoint = (url) => url && h("code.endpoint", url);
export const jobName = (job) => [`#${job.id}`, job.name && ` ${job.name}`];
export const waited = (job) => duration((job.started_at ?? job.ended_at ?? now()) - job.submitted_at);
export const ran = (job) => job.started_at && duration((job.ended_at ?? now()) - job.started_at);

export function reasonNote(tone, reason, logLine) {
  const evidence = logLine && h("code", plainLog(logLine));
  return reason && h(".reason", { class: tone }, inPageWords(plainLog(reason)), evidence);
}

export function fleetTable(fleets, { owners = true } = {}) {
  const load = (fleet) => [
    h("span.whole", `${number(fleet.running_jobs)} running,`),
    " ",
    h("span.whole", `${number(fleet.queued_jobs)} queued`),
  ];
  const columns = [
    ["Name", (fleet) => link(fleetAddress(fleet.conn_id, fleet.id), h("b", fleet.name)), "name"],
    ["Kind", (fleet) => (fleet.kind === "pool" ? "Pool" : "Service")],
    ["Status", (fleet) => badge(fleet.status)],
    ["Ready", readiness],
    ["Version", versionText],
    ["Endpoint or jobs", (fleet) => (fleet.kind === "pool" ? load(fleet) : endpoint(fleet.endpoint))],
    owners && ["Dag run", (fleet) => ownerLink(fleet.owner) ?? muted("Shared"), "clipped"],
    hasOtherConnections(fleets) && ["Connection", (fleet) => fleet.conn_id],
    ["Age", (fleet) => age(fleet.created_at)],
    ["Time left", timeLeft],
  ];
  const note = (fleet) => reasonNote(HEALTH_TONES[fleet.health], fleet.reason, fleet.last_log_line);
  return table("Fleets", columns, fleets, { key: (fleet) => `${fleet.conn_id} ${fleet.id}`, note });
}

export function batchProgress({ total, succeeded, failed, running }) {
  const text = `${number(succeeded)} of ${number(total)} done${failed ? `, ${number(failed)} failed` : ""}`;
  return h(
    "span.readiness",
    meter(text, total, [
      ["good", succeeded],
      ["bad", failed],
      ["busy", running],
    ]),
    text,
  );
}

/** Say how many of a batch's jobs wait, and why. */
export function batchWait({ waiting_jobs: jobs, waiting_reason: reason, chunk_size }) {
  if (!jobs) return null;
  return `${count(jobs, chunk_size ? "chunk" : "item")} ${jobs === 1 ? "waits" : "wait"}. ${reason ?? ""}`.trim();
}

/** Say why a job waits, or why it ended as it did. */
export const jobReason = (job) => (job.batch?.waiting_reason ? batchWait(job.batch) : job.reason);

export function poolLink(job) {
  // A job that ended before it began may never have had a worker.
  if (!job.pool && job.ended_at && !job.attempts && job.status !== "FAILED_SETUP") return muted("Own worker");
  return link(fleetAddress(job.conn_id, job.pool_id), job.pool ?? "Own worker");
}

export const JOB_COLUMN = ["Job", (job) => link(jobAddress(job.conn_id, job.id), jobName(job)), "name"];
export const taskColumn = (withDag) => ["Task", (job) => taskLink(job, withDag), "clipped"];
export const CANCEL_COLUMN = ["Actions", (job) => cancelButton(job) || "", "actions"];
export const jobKey = (job) => `${job.conn_id} ${job.id}`;

export function itemText({ item }) {
  if (!item) return null;
  const several = item.count > 1;
  const indexes = several ? `${item.index} to ${item.index + item.count - 1}` : `${item.index}`;
  return item.value == null ? indexes : `${indexes}: ${item.value}${several ? ", …" : ""}`;
}

export function jobTable(jobs, { pools = true, tasks = true, dags = true } = {}) {
  const columns = [
    JOB_COLUMN,
    jobs.some((job) => job.item) && ["Item", itemText, "prose"],
    ["Status", (job) => badge(job.status)],
    pools && ["Pool", poolLink, "clipped"],
    tasks && jobs.some((job) => job.owner) && taskColumn(dags),
    pools && hasOtherConnections(jobs) && ["Connection", (job) => job.conn_id],
    ["Submitted", (job) => dateTime(job.submitted_at)],
    ["Waited", waited],
    ["Ran", ran],
    CANCEL_COLUMN,
  ];
  function note(job) {
    const reason = reasonNote(job.status.includes("FAILED") ? "bad" : "idle", jobReason(job));
    return job.batch ? [batchProgress(job.batch), reason] : reason;
  }
  return table("Jobs", columns, jobs, { key: jobKey, note });
}
