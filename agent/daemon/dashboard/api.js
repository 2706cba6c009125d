// Calling the agent. The token goes in a header and never in a cookie, so no other site's request
// can carry it.

/** @import { Problem } from "./schema.d.ts" */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const TOKEN = "sord-token";

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Problem} problem
   */
  constructor(status, problem) {
    super(problem.error);
    this.status = status;
    this.problem = problem;
  }
}

/**
 * The token lasts as long as the tab.
 * @param {string | null} token
 */
export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

export function hasToken() {
  return sessionStorage.getItem(TOKEN) !== null;
}

/**
 * @param {string[]} path the segments after `/v1`
 * @param {Query} query
 * @param {RequestInit} options
 */
export async function open(path, query = {}, options = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` };
  const url = `v1/${path.map(encodeURIComponent).join("/")}?${search}`;
  const response = await fetch(url, { ...options, headers, cache: "no-store" }).catch((cause) => {
    throw new Error("the agent does not answer", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("unauthorised"));
  const problem = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(response.status, problem);
}

/**
 * @template Document
 * @param {string[]} path
 * @param {Query} [query]
 * @returns {Promise<Document>}
 */
export async function get(path, query) {
  return (await open(path, query)).json();
}

/**
 * @template Document
 * @param {string[]} path
 * @param {object} body
 * @returns {Promise<Document>}
 */
export async function post(path, body = {}) {
  return (await open(path, {}, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * At most so many bytes of a response, with a type that no browser renders.
 * @param {Response} response
 * @param {number} most
 */
export async function startOf(response, most) {
  const reader = response.body?.getReader();
  const pieces = [];
  for (
    let size = 0, piece;
    size < most && (piece = (await reader?.read())?.value);
    size += piece.length
  ) {
    pieces.push(piece);
  }
  await reader?.cancel();
  return new Blob(pieces).slice(0, most, "application/octet-stream");
}
