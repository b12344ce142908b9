// The API's own description of what it takes, from which forms are built.

import { fetchJson } from "./api.js";

let description = null;

const describe = async () => (description ??= await fetchJson("openapi.json"));

/** A request's model, by its name. One that is also in replies is listed twice. */
export async function schemaOf(model) {
  const { schemas } = (await describe()).components;
  return { ...(schemas[`${model}-Input`] ?? schemas[model]), $defs: schemas };
}

/** The query parameters of an upload, whose body is the file. */
export async function uploadSchema(path) {
  const { parameters } = (await describe()).paths[`/api/v1${path}`].post;
  return { properties: Object.fromEntries(parameters.map(({ name, schema }) => [name, schema])) };
}

/** The types that a property may have, less null. */
export const typesOf = (property, definitions = {}) =>
  (property.anyOf ?? [property])
    .map((each) => (each.$ref ? definitions[each.$ref.split("/").pop()] : each))
    .filter((each) => each.type !== "null");
