// Specs, addressed by the dotted paths that the server's errors use.

/** @param {unknown} value @returns {value is Json} */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/**
 * Every value that is set, by its path.
 * @param {Json} spec @returns {Map<string, unknown>}
 */
export function flatten(spec, prefix = "") {
  return new Map(Object.entries(spec).flatMap(([name, value]) => {
    if (isObject(value)) return [...flatten(value, `${prefix}${name}.`)];
    return value === null ? [] : [/** @type {[string, unknown]} */ ([prefix + name, value])];
  }));
}

/**
 * The paths, other than the name, at which the specs do not all agree.
 * @param {Json[]} specs
 */
export function differingPaths(specs) {
  const settings = specs.map((spec) => flatten(spec));
  return [...new Set(settings.flatMap((each) => [...each.keys()]))]
    .filter((path) => path !== "name" && new Set(settings.map((each) => toText(each.get(path)))).size > 1)
    .sort();
}

/**
 * A setting as it would be typed: empty if it is not set.
 * @param {unknown} value
 */
export function toText(value) {
  return value === undefined || value === null ? "" : typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {Json} spec @param {string} path */
export function getPath(spec, path) {
  return path.split(".").reduce((/** @type {any} */ value, name) => (isObject(value) ? value[name] : undefined), spec);
}

/**
 * Undefined removes the value, and any object that this empties.
 * @param {Json} spec @param {string} path @param {unknown} value
 */
export function setPath(spec, path, value) {
  const [name, ...rest] = path.split(".");
  let next = value;
  if (rest.length) {
    const inner = isObject(spec[name]) ? spec[name] : {};
    setPath(inner, rest.join("."), value);
    next = Object.keys(inner).length ? inner : undefined;
  }
  if (next === undefined) delete spec[name];
  else spec[name] = next;
}

/**
 * A served spec less the fields that are null, which means the default. A model's config is not ours to tidy.
 * @param {Json} spec @returns {Json}
 */
export function withoutUnset(spec) {
  const ours = ["args", "lora", "export", "train_dataset", "eval_dataset"];
  /** @param {unknown} value @returns {unknown} */
  const tidied = (value) => (Array.isArray(value) ? value.map(tidied) : isObject(value) ? withoutUnset(value) : value);
  return Object.fromEntries(Object.entries(spec)
    .filter(([name, value]) => value !== null || name === "max_grad_norm")
    .map(([name, value]) => [name, ours.includes(name) ? tidied(value) : value]));
}
