// A fleet's size in words, and the warnings about changing it.

import { count, number } from "../format.js";

export const replicaNoun = (fleet) => (fleet.kind === "pool" ? "worker" : "replica");

/** Write the size of one of a fleet's versions, as in "1 to 3 replicas". */
export function sizeText(fleet, { min_replicas: low, max_replicas: high }) {
  return `${low < high ? `${number(low)} to ` : ""}${count(high, replicaNoun(fleet))}`;
}

/** Return the version whose size is in force. A staged update has no say in that yet. */
export function governingVersion(fleet) {
  const [wanted, live] = [fleet.version, fleet.live_version].map((n) => fleet.versions.find((v) => v.number === n));
  return wanted.gated || wanted.mode === "blue_green" ? (live ?? wanted) : wanted;
}

/** Return a warning if going back to `version` also changes the size. */
export function resizeWarning(fleet, version) {
  if (version?.max_replicas == null) return null;
  const [now, then] = [governingVersion(fleet), version].map((each) => sizeText(fleet, each));
  return now === then ? null : `The size changes too: it is ${now} now, and version ${version.number} has ${then}.`;
}

export function zeroWarning(fleet) {
  return fleet.kind === "pool"
    ? "With no workers, no job starts until you resize the pool again."
    : "With no replicas, every request gets 503 until you resize the service again.";
}
