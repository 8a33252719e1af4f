// The HTTP API. URLs are relative, so the dashboard also works below a proxy's prefix.

const TOKEN_KEY = "lockstep.token";
const READ_TIMEOUT_MS = 30000;

export class ApiError extends Error {
  /** @param {number} status 0 without a reply @param {Fault & {code: string, errors?: Fault[]}} error */
  constructor(status, { code, message, param, errors }) {
    const faults = errors || [{ message, param }];
    super(faults.map((fault) => fault.message).join("\n"));
    this.faults = faults;
    this.status = status;
    this.code = code;
    this.param = param || "";
  }
}

/** @param {AbortSignal} [signal] */
function noReply(signal) {
  return signal && signal.aborted
    ? new ApiError(0, { code: "aborted", message: "The request was abandoned." })
    : new ApiError(0, { code: "unreachable", message: "The server does not answer." });
}

/**
 * A proxy's error page is not JSON.
 * @param {number} status @param {string} body
 */
function refusal(status, body) {
  try {
    return new ApiError(status, JSON.parse(body).error);
  } catch {
    return new ApiError(status, { code: "unexpected", message: `The server answered with status ${status}.` });
  }
}

/**
 * The token lasts as long as the tab.
 * @param {string | null} token
 */
export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN_KEY, token);
  else sessionStorage.removeItem(TOKEN_KEY);
}

/** @returns {Record<string, string>} */
function credentials() {
  const token = sessionStorage.getItem(TOKEN_KEY);
  return token ? { Authorization: `Bearer ${token}` } : {};
}

/**
 * Members that are null, undefined or empty are left out.
 * @param {Json} members
 */
export function queryString(members) {
  const given = Object.entries(members).filter(([, value]) => value !== null && value !== undefined && value !== "");
  return given.length ? `?${new URLSearchParams(given)}`.replace(/%2C/g, ",") : "";
}

/** @param {string} path @param {Json} [query] */
export function apiUrl(path, query = {}) {
  return `v1/${path}${queryString(query)}`;
}

/** @param {string} id @param {...string} rest */
export function jobPath(id, ...rest) {
  return ["jobs", id, ...rest].map(encodeURIComponent).join("/");
}

/** @typedef {{body?: Json, headers?: Record<string, string>, signal?: AbortSignal}} Options */

/** @param {string} method @param {string} url @param {Options} options */
function send(method, url, { body, headers, signal }) {
  return fetch(url, {
    method,
    body: body && JSON.stringify(body),
    headers: { ...credentials(), ...headers },
    cache: "no-cache",
    signal,
  });
}

/** @param {string} method @param {string} url @param {Options} options */
async function exchange(method, url, { body, headers, signal }) {
  if (signal && signal.aborted) throw noReply(signal);
  const limit = new AbortController();
  const giveUp = () => limit.abort();
  const timer = method === "GET" ? setTimeout(giveUp, READ_TIMEOUT_MS) : undefined;
  if (signal) signal.addEventListener("abort", giveUp);
  let response, bytes;
  try {
    response = await send(method, url, { body, headers, signal: limit.signal });
    bytes = await response.arrayBuffer();
  } catch {
    throw noReply(signal);
  } finally {
    clearTimeout(timer);
    if (signal) signal.removeEventListener("abort", giveUp);
  }
  if (signal && signal.aborted) throw noReply(signal);
  if (!response.ok) throw refusal(response.status, new TextDecoder().decode(bytes));
  return { headers: response.headers, bytes };
}

/** @param {{bytes: ArrayBuffer}} reply */
function parse({ bytes }) {
  return JSON.parse(new TextDecoder().decode(bytes));
}

export const api = {
  /** @param {string} path @param {Json} [query] @param {AbortSignal} [signal] */
  get: (path, query, signal) => exchange("GET", apiUrl(path, query), { signal }).then(parse),
  /** @param {string} path @param {Json} query @param {AbortSignal} signal */
  bytes: (path, query, signal) => exchange("GET", apiUrl(path, query), { signal }),
  /** @param {string} path @param {Json} [body] @param {Record<string, string>} [headers] */
  post: (path, body, headers) => exchange("POST", apiUrl(path), { body, headers }).then(parse),
  /** @param {string} path @param {Json} body */
  patch: (path, body) => exchange("PATCH", apiUrl(path), { body }).then(parse),
  /** @param {string} path */
  delete: (path) => exchange("DELETE", apiUrl(path), {}).then(parse),
  /** @param {AbortSignal} signal */
  specSchema: (signal) =>
    exchange("GET", "openapi.json", { signal }).then(parse).then((all) => all.components.schemas.Spec),
};

/**
 * Hands over a reply's lines as they arrive, and keeps none. With a `body` the request is a POST.
 * @param {string} path @param {{body?: Json, signal: AbortSignal}} options @param {(line: string) => void} take
 */
export async function readLines(path, options, take) {
  const lost = () => Promise.reject(noReply(options.signal));
  const response = await send(options.body ? "POST" : "GET", apiUrl(path), options).catch(lost);
  if (!response.ok || !response.body) throw refusal(response.status, await response.text().catch(lost));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ;) {
    const { value } = await reader.read().catch(lost);
    if (value === undefined) return unfinished ? take(unfinished) : undefined;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() || "";
    for (const line of lines) take(line);
  }
}

/**
 * `known`, followed by every later record.
 * @template {{id: number}} Item
 * @param {string} path @param {Item[]} known @param {AbortSignal} signal @returns {Promise<Item[]>}
 */
export async function extend(path, known, signal) {
  for (let records = known; ;) {
    const after = records.length ? records[records.length - 1].id : null;
    const page = await api.get(path, { after, limit: 10000 }, signal);
    if (page.data.length) records = records.concat(page.data);
    if (!page.has_more) return records;
  }
}

/**
 * Through XMLHttpRequest, since fetch does not report an upload's progress.
 * @param {File} file @param {(share: number) => void} onProgress @param {AbortSignal} signal
 * @returns {Promise<Upload>}
 */
export function upload(file, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const form = new FormData();
    form.append("file", file);
    request.open("POST", apiUrl("files"));
    for (const [name, value] of Object.entries(credentials())) request.setRequestHeader(name, value);
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onerror = request.onabort = () => reject(noReply(signal));
    request.onload = () => {
      if (request.status === 200) resolve(JSON.parse(request.responseText));
      else reject(refusal(request.status, request.responseText));
    };
    signal.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}
