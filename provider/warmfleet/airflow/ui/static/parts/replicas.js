// What the overviews of a pool and of a service share: the table of replicas, and the samples for the charts.

import { amended, fleetAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { age, number, words } from "../format.js";
import { removeReplicaButton } from "./actions.js";
import { badge, link, table, toneOf } from "./basics.js";
import { replicaNoun } from "./sizes.js";
import { reasonNote } from "./tables.js";

const SHOWN_REPLICAS = 50;
const SHOWN_FAILURES = 3;
const KEPT_SAMPLES = 720;

/** The replicas that exist, the troubled ones first, and then the latest that have failed. A removed fleet has all. */
export function notableReplicas(fleet) {
  if (fleet.removed_at) return fleet.past_replicas.toReversed();
  const failed = fleet.past_replicas.filter(({ status }) => status !== "SHUTTING_DOWN").slice(-SHOWN_FAILURES);
  return [...fleet.replicas.toSorted((a, b) => (a.status === "READY") - (b.status === "READY")), ...failed.reverse()];
}

/** Return the replica whose log best shows why a version failed or is failing, if it is. */
export function replicaToBlame(fleet, { number, status }) {
  const own = [...fleet.past_replicas, ...fleet.replicas].filter(({ version }) => version === number);
  const failed = own.findLast((replica) => replica.status.includes("FAILED"));
  // A version that missed its deadline has failed although none of its replicas has.
  return { FAILED: failed ?? own.at(-1), ROLLING_OUT: failed }[status];
}

export function replicaTable(label, fleet, replicas, query, ownColumns) {
  const noun = words(replicaNoun(fleet));
  const log = ({ id }) => link(fleetAddress(fleet.conn_id, fleet.id, { tab: "logs", log: id }), `${noun} ${id}`);
  const columns = [
    [noun, log],
    ["Status", ({ status, gone }) => badge(status, gone && status === "SHUTTING_DOWN" ? "Stopped" : undefined)],
    ...ownColumns,
    ["Infra", (replica) => replica.infra],
    ["Resources", (replica) => replica.resources || null],
    ["Age", (replica) => (replica.gone ? `ended ${age(replica.ended_at)} ago` : age(replica.created_at))],
    ["Actions", (replica) => removeReplicaButton(fleet, replica) || "", "actions"],
  ];
  const shown = query.all ? replicas : replicas.slice(0, SHOWN_REPLICAS);
  const note = (replica) => reasonNote(toneOf(replica.status), replica.reason);
  return [
    table(label, columns, shown, { key: (replica) => replica.id, note }),
    shown.length < replicas.length && h("p", link(amended({ all: 1 }), `Show all ${number(replicas.length)}`)),
  ];
}

/** Returns a function that gives all the samples, and fetches only the new ones. */
export function sampleReader({ conn_id, id }) {
  let samples = [];
  return async (signal) => {
    const fresh = await get(`fleets/${id}/samples`, { conn: conn_id, after: samples.at(-1)?.at }, signal);
    samples = [...samples, ...fresh.filter(({ at }) => !(at <= samples.at(-1)?.at))].slice(-KEPT_SAMPLES);
    return samples;
  };
}
