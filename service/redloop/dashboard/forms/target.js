// Registering a target, from a curl line or by hand, and changing it.

import { post, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { sentence } from "../core/format.js";
import { go } from "../core/router.js";
import { schemaOf } from "../core/schemas.js";
import { showForm } from "../parts/dialog.js";
import { checkbox, folded, input, lines } from "../parts/fields.js";
import { optionFields } from "../parts/options.js";

const IN_VIEW = [
  "name",
  "protocol",
  "url",
  "task",
  "model",
  "input_name",
  "template",
  "key",
  "rate",
  "query_every",
  "quota",
];
const FOLDS = {
  Request: "More about the request",
  Reply: "Replies and classes",
  Access: "Authentication",
  Limits: "More limits",
};
const DESTINATIONS = ["url", "token_url", "proxy", "ca_cert"];

/** The schema, less what the protocol does not have. */
export function forProtocol(schema, protocol) {
  const applies = ([, property]) => property["x-protocols"]?.includes(protocol) ?? true;
  return { ...schema, properties: Object.fromEntries(Object.entries(schema.properties).filter(applies)) };
}

/** A fold starts open if it holds one of `notable`. */
function targetFields(whole, start, values, { notable, key }) {
  const protocol = values.protocol ?? start.protocol ?? whole.properties.protocol.default;
  const schema = forProtocol(whole, protocol);
  const adjusted = {
    protocol: { hint: whole["x-protocols"][protocol] },
    url: { wide: true, hint: null },
    key: { hint: "Stored encrypted, and never shown again.", placeholder: "If it needs one", ...key },
    query_every: values.rate && { placeholder: "None, under a rate" },
    class_names: { hint: "In the order of the scores, if replies name no class. For ImageNet's, write imagenet." },
  };
  const fields = optionFields(schema, { start, values, adjusted });
  fields.class_names = [
    fields.class_names,
    input("names_file", "Or a file of class names", { type: "file", wide: true }),
  ];
  const rest = Object.keys(fields).filter((name) => !IN_VIEW.includes(name));
  const fold = ([group, names]) =>
    folded(
      FOLDS[group] ?? group,
      names.map((name) => fields[name]),
      names.some((name) => notable.includes(name)),
    );
  return [
    IN_VIEW.map((name) => fields[name]),
    Object.entries(Object.groupBy(rest, (name) => schema.properties[name]["x-group"])).map(fold),
  ];
}

/** A file of class names, or the name of a known list, is read by the API. */
async function withClassNames({ names_file: file, ...settings }) {
  const text = file ? await file.text() : settings.class_names?.length === 1 && settings.class_names[0];
  return text ? { ...settings, class_names: await post("/class-names", { text, file_name: file?.name }) } : settings;
}

export async function registerTarget({ settings = {}, notes = [] } = {}) {
  const schema = await schemaOf("NewTarget");
  const intro = "A classifier that you own or may test. The service calls no other address.";
  showForm({
    title: "Register a target",
    intro: [intro, ...notes].map((line) => h("p", sentence(line))),
    verb: "Register",
    fields: (values) => targetFields(schema, settings, values, { notable: Object.keys(settings) }),
    submit: async (values) => go(`/targets/${(await post("/targets", await withClassNames(values))).id}`),
  });
}

export const pasteCurlLine = () =>
  showForm({
    title: "Paste a curl line",
    intro: "One that sends a picture to your classifier. It fills in the next form, and nothing is called yet.",
    verb: "Fill in the form",
    fields: () =>
      lines("curl", "Curl line", {
        required: true,
        rows: 6,
        placeholder: "curl https://models.example.com/predict -H 'X-API-Key: …' -F file=@cat.jpg",
        reword: sentence, // the flags that its problems name are curl's
      }),
    async submit(line) {
      const { settings, notes } = await post("/targets/from-curl", line);
      await registerTarget({ settings: { name: new URL(settings.url).host, ...settings }, notes });
    },
  });

/** `notable` is the settings to bring into view. `then(target)` follows the change. */
export async function editTarget({ id, name, spec, has_key }, { notable = [], then = () => {} } = {}) {
  const schema = await schemaOf("NewTarget");

  function fields(values) {
    const hasMoved = values.url && DESTINATIONS.some((each) => (values[each] ?? "") !== (spec[each] ?? "").trim());
    const again = {
      placeholder: null,
      hint: "A new address needs the key again, so the stored one goes nowhere else.",
    };
    const key = has_key && (hasMoved && !values.forget_key ? again : { placeholder: "Unchanged" });
    const [inView, folds] = targetFields(schema, { ...spec, name }, values, { notable, key });
    return [inView, has_key && checkbox("forget_key", "Remove the stored key"), folds];
  }

  async function submit(values, { initial }) {
    const isChanged = ([setting, value]) => JSON.stringify(value) !== JSON.stringify(initial[setting]);
    const cleared = (setting) => (schema.properties[setting]?.type === "array" ? [] : null);
    const changes = Object.entries(values).filter(isChanged);
    const settings = Object.fromEntries(changes.map(([setting, value]) => [setting, value ?? cleared(setting)]));
    await then(await send("PATCH", `/targets/${id}`, { json: await withClassNames(settings) }));
  }

  showForm({
    title: `Edit ${name}`,
    intro: "Its campaigns use the new settings from their next query.",
    verb: "Save",
    fields,
    submit,
  });
}

export const reopenGate = ({ id, name }) =>
  showForm({
    title: `Reopen the gate of ${name}?`,
    intro:
      "The wait in hand then goes by the target's settings as they are now. " +
      "A plausible wait that the target asked for still holds. This goes in the audit log.",
    verb: "Reopen",
    submit: () => post(`/targets/${id}/reopen`),
  });
