// The small pieces that every view is made of.

import { amended, DEFAULT_CONNECTION, pageAddress, runAddress, taskAddress } from "../addresses.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { go, shareable } from "../host.js";

const TONES = {
  good: ["READY", "SUCCEEDED", "LIVE"],
  busy: ["RUNNING", "STARTING", "PROVISIONING", "REPLICA_INIT", "CONTROLLER_INIT", "ROLLING_OUT"],
  warn: ["NOT_READY", "RECOVERING", "PREEMPTED"],
  held: ["CANDIDATE"],
};

export function toneOf(status) {
  return status.includes("FAILED")
    ? "bad"
    : (Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "idle");
}

export const badge = (status, text = words(status)) => h("span.badge", { class: toneOf(status) }, text);
export const muted = (...content) => h("span.muted", content);
export const NONE = muted("–");

export function linkProps(address) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(address);
  }
  return { href: shareable(address), onclick };
}

export const link = (address, ...content) => h("a", linkProps(address), content);

export function notice(tone, title, ...content) {
  const props = { class: tone, key: title, role: tone === "bad" ? "alert" : "status" };
  return h(".notice", props, title && h("strong", title), h("div", content));
}

export const placeholder = (title, ...content) => h(".placeholder", h("h2", title), content);

export function section(title, ...content) {
  return h("section", { key: title, "aria-label": title }, h("h2", title), content);
}

/** Draw labelled values. Each item is [label, value], and an item without a value is left out. */
export function facts(items) {
  const shown = items.filter(([, value]) => value != null && value !== false && value !== "");
  return h(
    "dl.facts",
    shown.map(([label, value]) => h("div", { key: label }, h("dt", label), h("dd", value))),
  );
}

/** Draw a table. Each column is [heading, cell(row), class]. A row's `note` gets a line of its own, across the table. */
export function table(label, columns, rows, { key, note = () => null }) {
  const shown = columns.filter(Boolean);
  const body = rows.map((row) => {
    const remark = note(row);
    return h(
      "tbody",
      { key: key(row) },
      h(
        "tr",
        shown.map(([heading, cell, kind]) => h("td", { class: kind, key: heading, "data-heading": heading }, cell(row) ?? NONE)),
      ),
      remark && h("tr.note", h("td", { colspan: shown.length }, remark)),
    );
  });
  const head = shown.map(([heading, , kind]) =>
    h("th", { scope: "col", class: kind, key: heading }, h("span", heading)),
  );
  return h(".table", { key: label }, h("table", { "aria-label": label }, h("thead", h("tr", head)), body));
}

/** Draw a row of tabs. Each item is [address, text, whether it is the current tab]. */
export function tabs(label, items) {
  const tab = ([address, text, current]) => h("a", { ...linkProps(address), "aria-current": current && "page" }, text);
  return h("nav.tabs", { "aria-label": label }, items.map(tab));
}

export function topTabs(current) {
  const items = [
    ["/", "Fleets"],
    ["/jobs", "Jobs"],
    ["/history", "History"],
    ["/usage", "Usage"],
  ];
  return tabs(
    "Warmfleet",
    items.map(([path, text]) => [pageAddress(path), text, text === current]),
  );
}

export function crumbs(...steps) {
  return h(
    "nav.crumbs",
    { "aria-label": "Breadcrumb" },
    steps.filter(Boolean).map((step) => h("span", step)),
  );
}

export function typedIn(form) {
  return Object.fromEntries([...new FormData(form ?? undefined)].map(([name, text]) => [name, text.trim()]));
}

/** Draw a choice that is kept in the address's query as `name`, with the rest of its form. An option is [value, text]. */
export function chooser(label, name, value, options, reset = {}) {
  const onchange = ({ target }) => go(amended({ ...typedIn(target.form), [name]: target.value, ...reset }));
  const choices = options.map(([each, text]) => h("option", { value: String(each), key: each }, text));
  return h(
    "label.field",
    { key: name },
    h("span", label),
    h("select", { value: String(value ?? ""), onchange }, choices),
  );
}

/** Draw a bar divided into coloured parts. Each part is [tone, amount]. */
export function meter(label, total, parts) {
  const bar = ([tone, amount]) => h("span", { class: tone, style: { width: `${(100 * amount) / (total || 1)}%` } });
  return h("span.meter", { role: "img", "aria-label": label }, parts.map(bar));
}

export function ownerLink(owner) {
  if (!owner) return null;
  const text = [owner.dag_id, " ", muted(owner.run_id)];
  if (owner.local) return h("a", { ...linkProps(runAddress(owner)), title: owner.run_id }, text);
  return h("span", { title: `A run of another Airflow, ${owner.deployment}` }, text);
}

export function taskLink({ owner, work }, withDag = true) {
  if (!owner || !work) return ownerLink(owner);
  const index = work.map_index >= 0 ? ` [${work.map_index}]` : "";
  const text = `${withDag ? `${owner.dag_id} / ` : ""}${work.task_id}${index}`;
  return owner.local
    ? h("a", { ...linkProps(taskAddress(owner, work)), title: `${text}\n${owner.run_id}` }, text)
    : text;
}

export function connectionText({ conn_id, read_only }) {
  return read_only ? `${conn_id} (read-only, so no actions)` : conn_id !== DEFAULT_CONNECTION && conn_id;
}

export function unreachable(controllers) {
  return controllers.map(({ conn_id, message }) => notice("bad", `Controller unreachable: ${conn_id}`, message));
}

export const code = (label, text) => h("pre.code", { tabindex: 0, role: "group", "aria-label": label }, text);
