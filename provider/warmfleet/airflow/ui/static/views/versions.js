// A fleet's versions, newest first, each with what it changed.

import { fleetAddress } from "../addresses.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { restoreButton } from "../parts/actions.js";
import { code, link, muted, ownerLink, toneOf } from "../parts/basics.js";
import { replicaToBlame } from "../parts/replicas.js";
import { replicaNoun } from "../parts/sizes.js";
import { reasonNote } from "../parts/tables.js";
import { versionBadge } from "./history.js";

const LINE_KINDS = { "+": "added", "-": "removed", "@": "gap" };

export function versionsTab({ conn_id, id }) {
  return {
    read: (signal) => get(`fleets/${id}/versions`, { conn: conn_id }, signal),
    draw: (fleet, versions) => versions.map((version) => card(fleet, version, versions)),
  };
}

function card(fleet, version, versions) {
  const { number, status, difference, text } = version;
  const base = versions.find((each) => each.number === version.compared_with);
  const when = muted(dateTime(version.created_at));
  const buttons = h(".buttons", restoreButton(fleet, version));
  return h(
    "article.card",
    { key: number, "aria-label": `Version ${number}` },
    h(".title", h("h2", `Version ${number}`), versionBadge(fleet, status), when, ownerLink(version.owner), buttons),
    reasonNote(toneOf(status), version.reason),
    failedLog(fleet, version),
    difference && changes(difference, base),
    Object.entries(version.packages).map(([platform, packages]) => resolved(number, platform, packages)),
    text && h("details", { open: !difference }, h("summary", "Spec"), code(`Spec of version ${number}`, text)),
  );
}

function resolved(number, platform, packages) {
  const list = code(`Packages of version ${number} for ${platform}`, packages.join("\n"));
  return h("details", { key: platform, open: packages.length <= 20 }, h("summary", `Packages for ${platform}`), list);
}

function failedLog(fleet, version) {
  const replica = replicaToBlame(fleet, version);
  const address = replica && fleetAddress(fleet.conn_id, fleet.id, { tab: "logs", log: replica.id });
  return replica && h("p", link(address, `Log of ${replicaNoun(fleet)} ${replica.id}`));
}

function changes(lines, { number, status }) {
  const base = `version ${number}${{ LIVE: ", which is live", RETIRED: ", which was live before it" }[status] ?? ""}`;
  if (!lines.length) return h("p.muted", `The same spec as ${base}. A secret or a package may differ.`);
  const line = (text) => h("span.diff", { class: LINE_KINDS[text[0]] }, text[0] === "@" ? "⋯" : text);
  return [h("p.muted", `Changes from ${base}:`), code(`Changes from version ${number}`, lines.slice(1).map(line))];
}
