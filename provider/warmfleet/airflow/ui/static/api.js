// Calls to /warmfleet/api/. The login travels in Airflow's cookie.

import { BASE, withQuery } from "./addresses.js";
import { setClock } from "./format.js";

class ApiError extends Error {
  /** A `status` of 0 means that Airflow itself did not answer. */
  constructor(status, code, message) {
    super(message);
    Object.assign(this, { status, code });
  }
}

async function call(path, query, options) {
  let answer, body;
  try {
    answer = await fetch(withQuery(`${BASE}/api/${path}`, query), options);
    setClock(answer.headers.get("date"));
    body = answer.status === 204 ? {} : await answer.json();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, null, answer ? `Airflow answered with HTTP ${answer.status}.` : "Airflow does not answer.");
  }
  if (!answer.ok) throw new ApiError(answer.status, body.code, body.message ?? `HTTP ${answer.status}`);
  return body;
}

export const get = (path, query, signal) => call(path, query, { signal });

export function send(method, path, query, body) {
  return call(path, query, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
}
