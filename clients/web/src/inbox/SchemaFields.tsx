/** A form from a JSON Schema. What has no plain control is typed as JSON; the server checks all. */
import { hasMembers, indented, parseEntered } from "../json";
import { type Entered, Field, JsonField } from "../ui/forms";

const BOUNDS = {
  minimum: "At least #.",
  exclusiveMinimum: "More than #.",
  maximum: "At most #.",
  exclusiveMaximum: "Less than #.",
  minLength: "Length at least #.",
  maxLength: "Length at most #.",
  minItems: "Items: at least #.",
  maxItems: "Items: at most #.",
};

export interface Schema extends Partial<Record<keyof typeof BOUNDS, unknown>> {
  type?: unknown;
  title?: string;
  description?: string;
  default?: unknown;
  enum?: unknown[];
  properties?: Record<string, Schema>;
  required?: string[];
}

interface SchemaField {
  schema: Schema;
  /** The name of its control. */
  name: string;
  label: string;
  /** Its parent object does not require it. */
  optional: boolean;
  /** It and all of its parents are required. */
  required: boolean;
}

const NUMBER = String.raw`-?(0|[1-9]\d*)`;
const PATTERNS = { integer: NUMBER, number: String.raw`${NUMBER}(\.\d+)?([eE][+\-]?\d+)?` };

export const wholeForm = (schema: Schema): SchemaField => ({
  schema,
  name: "data",
  label: "Data",
  optional: !schema.properties,
  required: !!schema.properties,
});

function membersOf({ schema, name, required }: SchemaField): [string, SchemaField][] {
  return Object.entries(schema.properties ?? {}).map(([key, member], index) => [
    key,
    {
      schema: hasMembers(member) ? member : {},
      name: `${name}.${index}`,
      label: member.title ?? key,
      optional: !schema.required?.includes(key),
      required: required && !!schema.required?.includes(key),
    },
  ]);
}

export function SchemaFields({ schemaField }: { schemaField: SchemaField }) {
  return (
    <>
      {membersOf(schemaField).map(([key, member]) =>
        member.schema.properties ? (
          <fieldset key={key} class="form">
            <legend>{captionOf(member)}</legend>
            <SchemaFields schemaField={member} />
          </fieldset>
        ) : (
          <Control key={key} {...member} />
        ),
      )}
      {!schemaField.schema.properties && <Control {...schemaField} />}
    </>
  );
}

const captionOf = ({ label, optional }: SchemaField) => (optional ? `${label} (optional)` : label);

function hintOf(schema: Schema): string {
  const bounds = Object.entries(BOUNDS).map(([keyword, words]) => {
    const bound = schema[keyword as keyof typeof BOUNDS];
    return bound !== undefined && words.replace("#", indented(bound));
  });
  return [schema.description, ...bounds].filter(Boolean).join(" ");
}

function Control(schemaField: SchemaField) {
  const { schema, name, required } = schemaField;
  const { type } = schema;
  const [label, hint] = [captionOf(schemaField), hintOf(schema)];
  const initial = indented(schema.default);
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : undefined);
  if (choices) {
    return (
      <Field label={label} hint={hint}>
        <select name={name} required={required}>
          <option value="" />
          {choices.map((choice) => (
            <option
              key={choice}
              value={indented(choice)}
              ref={preselect(indented(choice) === initial)}
            >
              {typeof choice === "boolean" ? (choice ? "Yes" : "No") : textOf(choice)}
            </option>
          ))}
        </select>
      </Field>
    );
  }
  if (type === "string" || type === "integer" || type === "number") {
    const numeric = type !== "string" && { pattern: PATTERNS[type], title: `A JSON ${type}` };
    return (
      <Field label={label} hint={hint}>
        <input name={name} required={required} defaultValue={textOf(schema.default)} {...numeric} />
      </Field>
    );
  }
  return <JsonField {...{ name, label, required, initial }} hint={`JSON. ${hint}`} />;
}

const textOf = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value));

/** Unlike `selected`, this leaves the user's own choice alone when the form is drawn again. */
const preselect = (chosen: boolean) => (option: HTMLOptionElement | null) => {
  if (option && option.defaultSelected !== chosen) option.defaultSelected = chosen;
};

/** What was entered; undefined where nothing was. */
export function valueAt(schemaField: SchemaField, field: Entered): unknown {
  if (schemaField.schema.properties) {
    const members = membersOf(schemaField)
      .map(([key, member]) => [key, valueAt(member, field)])
      .filter(([, value]) => value !== undefined);
    return members.length || schemaField.required ? Object.fromEntries(members) : undefined;
  }
  const text = field(schemaField.name);
  if (!text) return undefined;
  if (schemaField.schema.type === "string" && !schemaField.schema.enum) return text;
  return parseEntered(schemaField.label, text);
}
