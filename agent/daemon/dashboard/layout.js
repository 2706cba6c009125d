// Where each node goes on the map.
//
// Every node is moved again and again towards its near neighbours, which draws a site together. The
// nodes are then dealt onto a ring or a grid in that order, so that none hides another.

/** @import { Link } from "./schema.d.ts" */
/** @typedef {{ x: number, y: number }} Point each from 0 to 1 */

const ROUNDS = 60;
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5));

/**
 * @param {number} nodes
 * @param {Link[]} links
 * @param {"ring" | "grid"} shape
 * @returns {Point[]}
 */
export function layOut(nodes, links, shape) {
  const points = gather(nodes, links);
  if (shape === "ring") dealOntoRing(points);
  else dealOntoGrid(points);
  return points;
}

/**
 * @param {number} nodes
 * @param {Link[]} links
 */
function gather(nodes, links) {
  let points = Array.from({ length: nodes }, (_, index) => ({
    x: Math.cos(index * GOLDEN_ANGLE),
    y: Math.sin(index * GOLDEN_ANGLE),
  }));
  const circles = points.map((_, index) => [index]);
  for (const { from, to } of links.filter((link) => link.near)) {
    circles[from]?.push(to);
    circles[to]?.push(from);
  }
  for (let round = 0; round < ROUNDS; round += 1) {
    const before = points;
    points = circles.map((circle) => centreOf(circle.flatMap((index) => before[index] ?? [])));
  }
  return points;
}

/** @param {Point[]} points */
function centreOf(points) {
  return {
    x: points.reduce((sum, point) => sum + point.x, 0) / points.length,
    y: points.reduce((sum, point) => sum + point.y, 0) / points.length,
  };
}

/** @param {Point[]} points */
function dealOntoRing(points) {
  const centre = centreOf(points);
  /** @param {Point} point */
  const bearing = (point) => Math.atan2(point.y - centre.y, point.x - centre.x);
  points
    .toSorted((a, b) => bearing(a) - bearing(b))
    .forEach((point, place) => {
      const angle = (2 * Math.PI * place) / points.length;
      point.x = 0.5 + 0.36 * Math.sin(angle);
      point.y = 0.5 - 0.36 * Math.cos(angle);
    });
}

/** @param {Point[]} points */
function dealOntoGrid(points) {
  const side = Math.ceil(Math.sqrt(points.length));
  const downwards = points.toSorted((a, b) => a.y - b.y);
  for (let row = 0; row < side; row += 1) {
    const across = downwards.slice(row * side, (row + 1) * side).sort((a, b) => a.x - b.x);
    across.forEach((point, column) => {
      point.x = (column + 0.5) / side;
      point.y = (row + 0.5) / side;
    });
  }
}
