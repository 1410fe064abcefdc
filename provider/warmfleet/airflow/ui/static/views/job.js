// One job: how it stands, its attempts, its result, and its log or, for a batch, its items.

import { amended, DEFAULT_CONNECTION, fleetAddress, jobAddress, pageAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime, duration, mebibytes, now, number, plainLog, taskLog } from "../format.js";
import {
  badge,
  chooser,
  code,
  connectionText,
  crumbs,
  facts,
  link,
  muted,
  notice,
  section,
  table,
  taskLink,
} from "../parts/basics.js";
import { cancelButton } from "../parts/cancel.js";
import { liveLog } from "../parts/log.js";
import { FIRST_PAGE } from "../parts/pager.js";
import { batchProgress, itemText, jobName, jobReason, poolLink, ran, reasonNote, waited } from "../parts/tables.js";
import { jobList, readJobs } from "./jobs.js";

const LONGEST_RESULT = 100_000;
const KINDS = { command: "Command", function: "Python function", batch: "Batch", reservation: "Reserved worker" };

/** Make the view of one job. With `inTab`, it is drawn as part of its task's tab. */
export function jobView(query, id, inTab = false) {
  const { conn, rank } = query;
  let log = null;
  let definition;

  async function read(signal) {
    const job = await get(`jobs/${id}`, { conn }, signal);
    if (!job.workload && job.kind !== "reservation") definition ??= await readDefinition(job, signal);
    if (job.kind === "batch") return { job, items: await readJobs(query, { conn: job.conn_id, batch: id }, signal) };
    if (job.kind === "reservation") return { job };
    const attempt = Number(query.attempt) || Math.max(1, job.attempts);
    const format = job.workload ? taskLog : plainLog;
    if (log?.attempt !== attempt) log = { attempt, ...liveLog(`jobs/${id}/logs`, { conn, attempt, rank }, format) };
    await log.read(signal);
    return { job };
  }

  function draw({ job, items }) {
    const batch = job.parent_id && link(jobAddress(conn, job.parent_id), `Batch #${job.parent_id}`);
    const troubled = job.attempts > 1 || job.status === "RECOVERING";
    return [
      !inTab && crumbs(link(pageAddress("/jobs"), "Jobs"), batch, `#${job.id}`),
      header(job, inTab, definition),
      jobReason(job) && notice(job.status.includes("FAILED") ? "bad" : "idle", null, plainLog(jobReason(job))),
      job.warnings.map((warning) => notice("warn", null, warning)),
      definition && scripts(definition),
      troubled && section("Attempts", attempts(job)),
      !job.workload && result(job),
      items && itemList(job.batch, query, items),
      log && section("Log", logChoices(job, query), log.draw()),
    ];
  }

  return { feed: { conn: conn ?? DEFAULT_CONNECTION, job: id, wait: 5 }, read, draw };
}

async function readDefinition({ id, conn_id }, signal) {
  try {
    return await get(`jobs/${id}/definition`, { conn: conn_id }, signal);
  } catch (error) {
    if (error.code === "unauthenticated" || ![403, 404].includes(error.status)) throw error;
    return { refusal: error.message };
  }
}

function scripts({ setup, run, refusal }) {
  const script = (label, text) => text && section(label, h(".script", code(label, text.trimEnd())));
  return refusal ? section("Command", h("p.muted", refusal)) : [script("Setup", setup), script("Command", run)];
}

function workerLink(job, worker) {
  return link(fleetAddress(job.conn_id, job.pool_id, { tab: "logs", log: worker }), `Worker ${worker}`);
}

function header(job, inTab, definition) {
  const name = inTab ? link(jobAddress(job.conn_id, job.id), jobName(job)) : jobName(job);
  return h(
    "header.card",
    h(".title", h("h1", name), badge(job.status), h(".buttons", cancelButton(job))),
    facts([
      ["Kind", job.workload ? "Airflow task" : KINDS[job.kind]],
      ["Function", definition?.function && h("code", definition.function)],
      [job.item?.count > 1 ? "Its items" : "Item", itemText(job)],
      ["Task", !inTab && taskLink(job)],
      ["Pool", poolLink(job)],
      ["Connection", connectionText(job)],
      ["Worker", job.replica_id && workerLink(job, job.replica_id)],
      ["Place in queue", job.queue_position],
      ["Priority", job.priority || null],
      ["Asked for", job.resources],
      ...usageFacts(job),
      ["Items", job.batch && [batchProgress(job.batch), job.batch.failed > 0 && failedItemsLink()]],
      ["Attempts", job.attempts || null],
      ["Submitted", dateTime(job.submitted_at)],
      ["Waited", waited(job)],
      ["Ran", ran(job)],
      ["Ended", job.ended_at && dateTime(job.ended_at)],
      ["Exit code", job.exit_code != null && `${job.exit_code}${job.signal ? ` (${job.signal})` : ""}`],
      ["Outputs", job.outputs && h("code", job.outputs)],
    ]),
  );
}

const failedItemsLink = () => [". ", link(amended({ state: "failed", ...FIRST_PAGE }), "See the failed items")];

/** List a batch's jobs, and say why if they are fewer than the batch's own counts. */
function itemList(batch, query, items) {
  const listed = items.jobs.reduce((sum, { item }) => sum + (item?.count ?? 1), 0);
  const whole = !query.before && !items.next;
  const unmade = ["waiting", "unfinished"].includes(query.state) && batch.waiting_jobs > items.jobs.length;
  const cancelled = query.state === "failed" && batch.failed > listed;
  return section(
    "Items",
    jobList(query, items, "No item has been queued yet.", { pools: false, tasks: false }),
    whole && unmade && h("p.muted.footnote", "The other items get their jobs as their turn comes."),
    whole && cancelled && h("p.muted.footnote", "The batch also counts cancelled items as failed. Choose Cancelled."),
  );
}

function usageFacts({ usage, started_at, ended_at }) {
  if (!usage) return [];
  const seconds = (ended_at ?? now()) - started_at;
  const cpus = usage.cpu_seconds / seconds;
  const average = seconds >= 1 && cpus >= 0.01 ? ` (${number(cpus)} CPUs on average)` : "";
  return [
    ["CPU time", duration(usage.cpu_seconds) + average],
    ["Peak memory", mebibytes(usage.peak_memory_mib)],
    ["GPU use", usage.gpu_seconds ? `${Math.round((100 * usage.gpu_busy_seconds) / usage.gpu_seconds)}%` : null],
    ["Peak GPU memory", usage.peak_gpu_memory_mib != null && mebibytes(usage.peak_gpu_memory_mib)],
  ];
}

function attempts(job) {
  const columns = [
    ["Attempt", (attempt) => attempt.number],
    ["Worker", (attempt) => attempt.replica_ids.map((worker) => [workerLink(job, worker), " "])],
    ["Started", (attempt) => dateTime(attempt.started_at)],
    ["Ran", (attempt) => duration((attempt.ended_at ?? now()) - attempt.started_at)],
    ["Exit code", (attempt) => attempt.exit_code],
  ];
  const note = (attempt) => reasonNote("bad", attempt.reason);
  return table("Attempts", columns, job.history, { key: (attempt) => attempt.number, note });
}

function result(job) {
  if (job.result_hidden && job.ended_at) return section("Result", h("p", muted("You may not read this Dag's XComs.")));
  if (job.result == null) return null;
  const text = JSON.stringify(job.result, null, 2);
  const cut = text.length > LONGEST_RESULT && h("p.muted", "This is only the start of the result.");
  return section("Result", code("Result", text.slice(0, LONGEST_RESULT)), cut);
}

function logChoices(job, query) {
  const numbers = [["", "Latest"], ...job.history.map(({ number }) => [number, number])];
  const ranks = job.history[0]?.replica_ids.map((_, rank) => [rank, rank]) ?? [];
  const choices = [
    job.attempts > 1 && chooser("Attempt", "attempt", query.attempt, numbers),
    ranks.length > 1 && chooser("Node", "rank", query.rank ?? 0, ranks),
  ];
  return choices.some(Boolean) && h(".filters", choices);
}
