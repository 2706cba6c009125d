// The fields of a job, and the request that they make.

/** @import { JobRequest } from "./schema.d.ts" */
/** @import { Attributes } from "./dom.js" */
import { h } from "./dom.js";
import { choice } from "./widgets.js";

const TIME_UNITS = { seconds: "1", minutes: "60", hours: "3600", days: "86400" };
const SIZE_UNITS = { MiB: String(2 ** 20), GiB: String(2 ** 30) };
/** A program and its arguments, which a shell would only split. */
const PLAIN = /^(?!(?:cd|exec|exit|export|set|ulimit)\b)[\w./+-]+(?: [\w@%+=:,./ -]*)?$/;

export function jobForm() {
  const command = h("textarea", {
    rows: 3,
    required: true,
    spellcheck: "false",
    placeholder: "python3 -c 'print(2 ** 100)'",
  });
  const name = h("input");
  const require = h("textarea", {
    rows: 2,
    spellcheck: "false",
    placeholder: "site=paris\nmemory>=16GiB",
  });
  const array = h("input", { placeholder: "1-100" });
  const folder = h("input", { placeholder: "/data/project" });
  const amounts = {
    deadline: amount("Deadline in", {}, TIME_UNITS, "minutes"),
    runtime: amount("Expected run time", { placeholder: "as learned" }, TIME_UNITS, "minutes"),
    confidence: amount("Confidence, %", { value: 90, max: 100 }),
    cores: amount("Cores", { value: 1 }),
    memory: amount("Memory", { placeholder: "as learned" }, SIZE_UNITS, "GiB"),
    timeLimit: amount("Time limit", {}, TIME_UNITS, "hours"),
    gpus: amount("GPUs", { value: 0, step: 1 }),
    retries: amount("Retries", { value: 0, step: 1 }),
  };
  const fields = [
    field("Command", command, "whole"),
    h(
      "small",
      { class: "quiet whole" },
      "No files are sent from here. Name a shared folder, or use sord run.",
    ),
    ...Object.values(amounts).map(({ element }) => element),
    field("Name", name),
    field("Array of tasks", array),
    field("Requirements, one a line", require),
    field("Shared folder to run in", folder),
  ];

  /** @returns {JobRequest} */
  function request() {
    const { words, implied } = commandOf(command.value.trim());
    const [confidence, memory] = [amounts.confidence.read(), amounts.memory.read()];
    return {
      command: words,
      name: name.value.trim() || undefined,
      deadline: amounts.deadline.read(),
      runtime: amounts.runtime.read(),
      time_limit: amounts.timeLimit.read(),
      confidence: confidence && confidence / 100,
      cores: amounts.cores.read(),
      memory: memory && Math.round(memory),
      gpus: amounts.gpus.read(),
      retries: amounts.retries.read(),
      require: [...require.value.split("\n").filter((line) => line.trim()), ...implied],
      array: array.value.trim() || undefined,
      chdir: folder.value.trim() || undefined,
    };
  }
  return { element: h("form", { class: "fields" }, fields), request };
}

/**
 * A plain command is run as it stands, and so shares its history with the same one from `sord run`.
 * @param {string} line
 */
function commandOf(line) {
  if (!PLAIN.test(line)) return { words: line ? ["sh", "-c", line] : [], implied: [] };
  const words = line.split(/ +/);
  return { words, implied: words[0]?.includes("/") ? [] : [`program=${words[0]}`] };
}

/**
 * @param {string} label
 * @param {Element} control
 * @param {string} [style]
 */
function field(label, control, style) {
  return h("label", { class: style }, label, control);
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 * @param {Record<string, string>} [units]
 * @param {string} [usual]
 */
function amount(label, attributes, units, usual) {
  const input = h("input", {
    type: "number",
    min: 0,
    step: "any",
    "aria-label": label,
    ...attributes,
  });
  const unit = units && choice(`Unit of ${label.toLowerCase()}`, units, usual);
  return {
    element: field(label, h("span", { class: "pair" }, input, unit)),
    read: () => (input.value === "" ? undefined : input.valueAsNumber * Number(unit?.value ?? 1)),
  };
}
