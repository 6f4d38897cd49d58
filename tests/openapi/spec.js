import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import path from "node:path";
import Ajv from "ajv/dist/2020.js";
import { ROOT } from "../../scripts/programs.js";

export const read = (file) => readFileSync(path.join(ROOT, file), "utf8");

export const METHODS = ["get", "post", "put", "patch", "delete"];
export const spec = JSON.parse(read("docs/openapi.json"));

export const operations = Object.entries(spec.paths).flatMap(([route, item]) =>
  METHODS.filter((method) => item[method]).map((method) => ({
    route,
    method,
    security: spec.security,
    ...item[method],
  })),
);

const ajv = new Ajv({ strict: false, validateFormats: false });

/** Validates, and refuses fields that the schema does not describe, which clients must tolerate but we must document. */
export function assertFits(schema, value, what) {
  const close = (_, part) => (part?.properties && part.type ? { additionalProperties: false, ...part } : part);
  const validate = ajv.compile(JSON.parse(JSON.stringify({ ...schema, components: spec.components }), close));
  assert.ok(validate(value), `${what}: ${ajv.errorsText(validate.errors)} in ${JSON.stringify(value)}`);
}

/** Checks that the operation lists this status and content type, and gives the body if it is JSON that fits. */
export async function assertDocumented({ operationId, responses }, response) {
  const listed = responses[response.status];
  if (!listed) assert.fail(`${operationId} answered ${response.status}: ${await response.text()}`);
  const { content } = listed.$ref ? spec.components.responses[listed.$ref.split("/").at(-1)] : listed;
  const type = response.headers.get("content-type")?.split(";")[0];
  if (content) assert.ok(content[type] ?? content["*/*"], `${operationId} answered with ${type}`);
  if (type !== "application/json") return response.body?.cancel();
  const body = await response.json();
  assertFits(content[type].schema, body, operationId);
  return body;
}
