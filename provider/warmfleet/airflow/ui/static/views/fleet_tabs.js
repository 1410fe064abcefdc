// A fleet's lists of jobs and events, and its logs.

import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime, plainLog, words } from "../format.js";
import { chooser, table } from "../parts/basics.js";
import { liveLog } from "../parts/log.js";
import { replicaToBlame } from "../parts/replicas.js";
import { replicaNoun } from "../parts/sizes.js";
import { inPageWords } from "../wording.js";
import { jobList, readJobs } from "./jobs.js";

const LEVEL_TONES = { info: "idle", warning: "warn", error: "bad" };

export function jobsTab({ conn_id, id }, query) {
  return {
    read: (signal) => readJobs(query, { conn: conn_id, pool_id: id }, signal),
    draw: (_, listing) => jobList(query, listing, "No job has been submitted to this pool yet.", { pools: false }),
  };
}

export function eventsTab({ conn_id, id }) {
  const columns = [
    ["Time", (event) => dateTime(event.at)],
    ["Level", (event) => h("span.badge", { class: LEVEL_TONES[event.level] }, words(event.level))],
    ["Event", (event) => inPageWords(plainLog(event.message)), "prose"],
  ];
  const key = (event) => `${event.at} ${event.message}`;
  return {
    read: (signal) => get(`fleets/${id}/events`, { conn: conn_id }, signal),
    draw: (_, events) => table("Events", columns, events.toReversed(), { key }),
  };
}

export function logsTab(first, query) {
  const everyReplica = (fleet) => [...fleet.replicas, ...fleet.past_replicas.toReversed()];
  const likeliest = replicaToBlame(first, first.versions.at(-1)) ?? everyReplica(first)[0];
  const chosen = query.log ?? String(likeliest?.id ?? "controller");
  const source = /^\d+$/.test(chosen) ? { source: "replica", replica: chosen } : { source: chosen };
  const log = liveLog(`fleets/${first.id}/logs`, { conn: first.conn_id, ...source });

  function draw(fleet) {
    function name({ id, version, status, gone }) {
      const state = gone && status === "SHUTTING_DOWN" ? "gone" : words(status).toLowerCase();
      return `${words(replicaNoun(fleet))} ${id} (v${version}, ${state})`;
    }
    const options = [
      ...everyReplica(fleet).map((replica) => [replica.id, name(replica)]),
      ["controller", "Controller"],
      ...(fleet.kind === "service" ? [["balancer", "Balancer"]] : []),
    ];
    return [h(".filters", chooser("Log of", "log", chosen, options)), log.draw()];
  }

  return { read: log.read, draw };
}
