// The links between the pages of a listing. The server pages only towards older jobs, so the address keeps the way back.

import { amended } from "../addresses.js";
import { h } from "../dom.js";
import { link } from "./basics.js";

const LONGEST_TRAIL = 20;
const NEWEST = "-";

/** The changes to an address that lead to the first page. */
export const FIRST_PAGE = { before: null, trail: null };

/** Draw a page's content between its links. `next` is the `before` of the following page. */
export function paged(query, next, content) {
  // The `before` of each page on the way here.
  const trail = query.before && query.trail ? query.trail.split(",") : [];
  const previous = trail.at(-1);
  const newer = previous === NEWEST ? FIRST_PAGE : { before: previous, trail: trail.slice(0, -1).join(",") };
  const older = { before: next, trail: [...trail, query.before ?? NEWEST].slice(-LONGEST_TRAIL).join(",") };
  const back = query.before && [
    previous !== NEWEST && link(amended(FIRST_PAGE), "« Newest"),
    previous && link(amended(newer), "‹ Newer"),
  ];
  const links = (label) =>
    h("nav.pager", { key: label, "aria-label": label }, back, next && link(amended(older), "Older ›"));
  return [back && links("Pages, above"), content, (back || next) && links("Pages")];
}
