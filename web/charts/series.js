// Arithmetic on points that are in order of x.

/**
 * The index of the first item whose key is at least `value`, or the length.
 * @template Item @param {Item[]} items @param {(item: Item) => number} key @param {number} value
 */
export function firstAtOrAfter(items, key, value) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(items[middle]) < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** @param {Point[]} points at least one @param {number} x */
export function nearestIndex(points, x) {
  const right = Math.min(firstAtOrAfter(points, (point) => point.x, x), points.length - 1);
  return right > 0 && x - points[right - 1].x < points[right].x - x ? right - 1 : right;
}

/**
 * The points in a span, and one more on each side so that the line reaches the edges.
 * @param {Point[]} points @param {Span} span
 */
export function within(points, { from, to }) {
  const [first, last] = [from, to].map((x) => firstAtOrAfter(points, (point) => point.x, x));
  return points.slice(Math.max(0, first - 1), last + 1);
}

/**
 * An exponentially weighted mean of both neighbourhoods. The usual one, of the past alone, lags behind the data. It
 * looks no further ahead than it can look back, so a line starts at its true value, wherever it goes from there.
 * @param {Point[]} points @param {number} weight of a point beside the next nearer one, below 1 @returns {Point[]}
 */
export function smooth(points, weight) {
  /** @param {Point[]} ordered */
  const accumulate = (ordered) => {
    let [sum, total] = [0, 0];
    return ordered.map(({ y }) => ({ sum: (sum = sum * weight + y), total: (total = total * weight + 1) }));
  };
  const [past, future] = [accumulate(points), accumulate([...points].reverse()).reverse()];
  return points.map((point, i) => {
    const [ahead, beyond] = [i + 1, 2 * i + 1].map((first) => future[first] || { sum: 0, total: 0 });
    /** @param {"sum" | "total"} part */
    const around = (part) => past[i][part] + weight * (ahead[part] - weight ** i * beyond[part]);
    return { ...point, y: around("sum") / around("total") };
  });
}
