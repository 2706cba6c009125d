// Writes the types of the API's documents, against which the dashboard is checked.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

const sord = process.env.SORD_UNDER_TEST ?? "target/debug/sord";
const description = execFileSync(sord, ["generate", "openapi"], { encoding: "utf8" });
const { components } = JSON.parse(description.replaceAll("#/components/schemas/", "#/$defs/"));
const options = {
  additionalProperties: false,
  unreachableDefinitions: true,
  style: { printWidth: 100 },
};
const types = await compile({ type: "object", $defs: components.schemas }, "Api", options);
writeFileSync("agent/daemon/dashboard/schema.d.ts", types);
