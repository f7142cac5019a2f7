/** The part of OpenAPI 3.1 that opcenter's document uses. */
interface Schema {
  $ref?: string;
  type?: string | string[];
  format?: string;
  description?: string;
  enum?: string[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  oneOf?: Schema[];
  allOf?: Schema[];
}

type Content = Record<string, { schema?: Schema }>;

interface Operation {
  tags?: string[];
  summary?: string;
  description?: string;
  parameters?: { name: string; in: string; description?: string; required?: boolean; schema?: Schema }[];
  requestBody?: { content: Content };
  responses: Record<
    string,
    { description?: string; content?: Content; headers?: Record<string, { description?: string; schema?: Schema }> }
  >;
}

export interface OpenApi {
  info: { version: string };
  paths: Record<string, Record<string, Operation>>;
  components: { schemas: Record<string, Schema> };
}

export type Schemas = OpenApi["components"]["schemas"];
export type Route = Operation & { method: string; path: string };

/** A row in a list of parameters, fields or headers. */
export interface Member {
  name: string;
  schema: Schema;
  description: string | undefined;
  required: boolean;
}

export const routesOf = (document: OpenApi): Route[] =>
  Object.entries(document.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, method: method.toUpperCase(), path })),
  );

const nameIn = (reference: string) => reference.slice(reference.lastIndexOf("/") + 1);
const resolved = (schema: Schema, schemas: Schemas) => (schema.$ref ? (schemas[nameIn(schema.$ref)] ?? {}) : schema);

export function typeName(schema: Schema, schemas: Schemas): string {
  const target = resolved(schema, schemas);
  if (target.enum) return target.enum.join(" | ");
  if (schema.$ref)
    return target.properties || target.allOf
      ? nameIn(schema.$ref).replace(/^Page_(.*)/, "page of $1")
      : typeName(target, schemas);
  if (schema.oneOf)
    return schema.oneOf
      .map((choice) => typeName(choice, schemas))
      .sort((a, b) => Number(a === "null") - Number(b === "null"))
      .join(" | ");
  if (schema.items) return `list of ${typeName(schema.items, schemas)}`;
  return [schema.type ?? "object"]
    .flat()
    .map((type) => (type === "string" && schema.format === "date-time" ? "time" : type))
    .join(" | ");
}

/** The fields of an object, or of the objects in a list. */
export function fieldsOf(schema: Schema, schemas: Schemas): Member[] {
  const { properties = {}, required = [], items, allOf, oneOf } = resolved(schema, schemas);
  const parts = allOf ?? oneOf ?? (items && [items]);
  if (parts) return parts.flatMap((part) => fieldsOf(part, schemas));
  return Object.entries(properties).map(([name, field]) => ({
    name,
    schema: field,
    description: field.description ?? field.oneOf?.find((choice) => choice.description)?.description,
    required: required.includes(name),
  }));
}
