// Showing a file: as pixels if it is an image, even half of one, and otherwise as plain text. HTML and
// SVG are text.

/** @import { JobFile } from "./files.js" */
import { startOf } from "./api.js";
import { h } from "./dom.js";
import { bytes } from "./format.js";

const LARGEST_IMAGE = 64 * 2 ** 20;
const MOST_PIXELS = 2 ** 26;
const LONGEST_TEXT = 64 * 2 ** 10;
const NETPBM = /\.p[gpn]m$/i;

/** @param {string} path */
export function isImage(path) {
  return /\.(avif|bmp|gif|jpe?g|png|webp)$/i.test(path) || NETPBM.test(path);
}

/** @param {JobFile} file */
export async function preview(file) {
  if (!isImage(file.path)) return plainText(await startOf(await file.open(), LONGEST_TEXT));
  if (file.size > LARGEST_IMAGE) return excuse(`Images are shown up to ${bytes(LARGEST_IMAGE)}.`);
  const content = await startOf(await file.open(), LARGEST_IMAGE);
  const image = NETPBM.test(file.path) ? netpbm(await content.bytes()) : await decoded(content);
  image?.setAttribute("aria-label", file.path);
  return image ?? excuse("It cannot be shown as an image, or not yet.");
}

/** @param {string} why */
function excuse(why) {
  return h("p", { class: "quiet" }, why);
}

/** @param {Blob} content */
async function plainText(content) {
  const text = await content.text();
  if (text.includes("\0")) return excuse("It is not text.");
  return h("pre", { class: "log" }, text, content.size === LONGEST_TEXT && "…");
}

/**
 * The browser draws as much of an image as there is.
 * @param {Blob} content
 */
async function decoded(content) {
  const image = h("img", { src: URL.createObjectURL(content) });
  await new Promise((resolve) => (image.onload = image.onerror = resolve));
  URL.revokeObjectURL(image.src);
  return image.naturalWidth > 0 ? image : undefined;
}

/**
 * Binary PGM and PPM, which simple renderers write row by row and no browser reads.
 * @param {Uint8Array} content
 */
function netpbm(content) {
  const head = new TextDecoder("latin1").decode(content.subarray(0, 4096));
  const gap = String.raw`(?:\s|#[^\n]*\n)+`;
  const header = new RegExp(String.raw`^P([56])${gap}(\d+)${gap}(\d+)${gap}(\d+)\s`).exec(head);
  const [kind, width = 0, height = 0, white = 0] = header?.slice(1).map(Number) ?? [];
  if (!header || width * height * white === 0 || width * height > MOST_PIXELS) return undefined;

  const samples = content.subarray(header[0].length);
  const [channels, depth] = [kind === 5 ? 1 : 3, white > 255 ? 2 : 1];
  const pixels = new ImageData(width, height);
  const present = Math.min(width * height, Math.floor(samples.length / channels / depth));
  for (let pixel = 0; pixel < present; pixel += 1) {
    for (let channel = 0; channel < 3; channel += 1) {
      const highByte = samples[(pixel * channels + (channel % channels)) * depth] ?? 0;
      pixels.data[pixel * 4 + channel] = (highByte * 255 * 256 ** (depth - 1)) / white;
    }
    pixels.data[pixel * 4 + 3] = 255;
  }
  const canvas = h("canvas", { width, height, role: "img" });
  canvas.getContext("2d")?.putImageData(pixels, 0, 0);
  return canvas;
}
