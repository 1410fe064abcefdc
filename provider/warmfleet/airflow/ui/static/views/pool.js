// A pool's overview: its load, its workers with their jobs, its queue, and what ran where.

import { fleetAddress, jobAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { age, mebibytes, now, number } from "../format.js";
import { link, muted, section, table } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { notableReplicas, replicaTable, sampleReader } from "../parts/replicas.js";
import { CANCEL_COLUMN, JOB_COLUMN, jobKey, jobName, jobReason, taskColumn, waited } from "../parts/tables.js";
import { timeline } from "../parts/timeline.js";

const SHOWN_QUEUE = 10;
const TIMELINE_JOBS = 200;
const JOBS_PER_WORKER = 8;

export function poolTab({ conn_id, id }, query) {
  const readSamples = sampleReader({ conn_id, id });
  const queueChart = chart("Queue length", [{ field: "queued", name: "Waiting", tone: "held" }], { whole: true });
  const workerSeries = [
    { field: "busy", name: "Busy", tone: "busy" },
    { field: "ready", name: "Ready", tone: "good", dashed: true },
  ];
  const workerChart = chart("Busy workers", workerSeries, { whole: true });
  const used = (title, field, format) => chart(title, [{ field, name: "Used by jobs", tone: "busy" }], { format });
  const usageCharts = [used("CPUs", "cpus", number), used("Memory", "memory_mib", mebibytes)];
  const gpuCharts = [used("GPUs", "gpus", number), used("GPU memory", "gpu_memory_mib", mebibytes)];

  function read(signal) {
    const jobs = (filters) => get("jobs", { conn: conn_id, pool_id: id, ...filters }, signal);
    return Promise.all([
      readSamples(signal),
      get(`fleets/${id}/queue`, { conn: conn_id, limit: SHOWN_QUEUE }, signal),
      jobs({ status: ["STARTING", "RUNNING", "CANCELLING"], with_items: true, limit: TIMELINE_JOBS }),
      jobs({ active: false, with_items: true, limit: TIMELINE_JOBS }),
    ]);
  }

  function draw(fleet, [samples, queue, running, ended]) {
    // A job that ended between the two reads is in both.
    const jobs = new Map([...running.jobs, ...ended.jobs].map((job) => [job.id, job]));
    const columns = [
      ["Version", ({ version }) => `v${version}`],
      ["Using", ({ load }) => load && `${number(load.cpus)} CPUs, ${mebibytes(load.memory_mib)}`],
      ["Jobs", (worker) => jobsOn(worker, jobs), "prose"],
    ];
    const workers = notableReplicas(fleet);
    const hasGpus = samples.some((sample) => sample.gpu_memory_mib != null);
    // The queue's chart ends with the present count, since its last sample may be five seconds old.
    const queued = { at: Math.max(now(), (samples.at(-1)?.at ?? 0) + 0.001), queued: fleet.queued_jobs };
    const withPresent = (sampled) => queueChart([...sampled, queued]);
    const first = fleet.removed_at ? queueChart : withPresent;
    const charts = [first, workerChart, ...usageCharts, ...(hasGpus ? gpuCharts : [])];
    return [
      (samples.length > 0 || !fleet.removed_at) &&
        h(
          ".charts",
          charts.map((drawChart) => drawChart(samples)),
        ),
      section(
        "Workers",
        workers.length ? replicaTable("Workers", fleet, workers, query, columns) : h("p.muted", "None now."),
      ),
      !fleet.removed_at && section("Queue", queueTable(fleet, queue)),
      section("Timeline", timeline([...jobs.values()], Boolean(ended.next))),
    ];
  }

  return { read, draw };
}

function jobsOn({ used_by: ids, status }, jobs) {
  if (!ids.length) return status === "READY" ? muted("Idle") : null;
  const shown = ids.filter((id) => jobs.has(id)).slice(0, JOBS_PER_WORKER);
  const links = shown.map((id) => link(jobAddress(jobs.get(id).conn_id, id), jobName(jobs.get(id))));
  return h("span.list", links, shown.length < ids.length && muted(`${ids.length - shown.length} not shown`));
}

function queueTable(fleet, jobs) {
  const columns = [
    ["Place", (job) => job.queue_position && number(job.queue_position)],
    JOB_COLUMN,
    jobs.some((job) => job.owner) && taskColumn(!fleet.owner),
    ["Priority", (job) => job.priority],
    ["Waiting for", (job) => (job.batch ? age(job.submitted_at) : waited(job))],
    ["Reason", jobReason, "prose"],
    CANCEL_COLUMN,
  ];
  const all = link(fleetAddress(fleet.conn_id, fleet.id, { tab: "jobs", state: "waiting" }), "See the waiting jobs");
  const more = fleet.queued_jobs > jobs.length && h("p.muted", `${number(fleet.queued_jobs)} in all. `, all);
  return [
    jobs.length ? table("Queue", columns, jobs, { key: jobKey }) : !more && h("p.muted", "No job is waiting."),
    more,
  ];
}
