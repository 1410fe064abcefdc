// A fleet's versions, newest first, each with what it changed.

import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { restoreButton } from "../parts/actions.js";
import { code, muted, ownerLink, toneOf } from "../parts/basics.js";
import { reasonNote } from "../parts/tables.js";
import { versionBadge } from "./history.js";

const LINE_KINDS = { "+": "added", "-": "removed", "@": "gap" };

export function versionsTab({ conn_id, id }) {
  return {
    read: (signal) => get(`fleets/${id}/versions`, { conn: conn_id }, signal),
    draw: (fleet, versions) => versions.map((version, index) => card(fleet, version, versions[index + 1])),
  };
}

function card(fleet, version, previous) {
  const { number, status, difference, text } = version;
  const when = muted(dateTime(version.created_at));
  const buttons = h(".buttons", restoreButton(fleet, version));
  return h(
    "article.card",
    { key: number, "aria-label": `Version ${number}` },
    h(".title", h("h2", `Version ${number}`), versionBadge(fleet, status), when, ownerLink(version.owner), buttons),
    reasonNote(toneOf(status), version.reason),
    difference && changes(difference, previous.number),
    Object.entries(version.packages).map(([platform, packages]) => resolved(number, platform, packages)),
    text && h("details", { open: !difference }, h("summary", "Spec"), code(`Spec of version ${number}`, text)),
  );
}

function resolved(number, platform, packages) {
  const list = code(`Packages of version ${number} for ${platform}`, packages.join("\n"));
  return h("details", { key: platform, open: packages.length <= 20 }, h("summary", `Packages for ${platform}`), list);
}

function changes(lines, since) {
  if (!lines.length) return h("p.muted", `The same spec as version ${since}. A secret or a package may differ.`);
  const line = (text) => h("span.diff", { class: LINE_KINDS[text[0]] }, text[0] === "@" ? "⋯" : text);
  return code(`Changes since version ${since}`, lines.slice(1).map(line));
}
