// The form above a listing, whose fields are filters in the address.

import { amended } from "../addresses.js";
import { h } from "../dom.js";
import { go } from "../host.js";
import { typedIn } from "./basics.js";
import { FIRST_PAGE } from "./pager.js";

/** Draw `choosers`, and then a text field for each name in `labels`. */
export function filterForm(query, labels, ...choosers) {
  function onsubmit(event) {
    event.preventDefault();
    go(amended({ ...typedIn(event.target), ...FIRST_PAGE }));
  }
  const field = ([name, label]) => h("label.field", h("span", label), h("input", { name, value: query[name] ?? "" }));
  const fields = Object.entries(labels).map(field);
  return h("form.filters", { role: "search", onsubmit }, choosers, fields, h("button", "Filter"));
}

/** A refresh keeps what is half typed. A new address must not, or a field would show a filter that does not apply. */
export function resetFilterForm(query) {
  for (const input of document.querySelectorAll("form.filters input")) input.value = query[input.name] ?? "";
}
