//! Completes the document that the handlers describe with what holds for all of them.

use super::blazar::{self, BlazarError};
use super::problem::PROBLEM_JSON;
use rackshare_api::view::Problem;
use serde_json::{Value, json};
use utoipa::PartialSchema;

fn parameter(name: &str, place: &str, description: &str) -> Value {
    json!({"name": name, "in": place, "required": place == "path", "description": description, "schema": {"type": "string"}})
}

fn complete_operation(path: &str, method: &str, operation: &mut Value) {
    let in_path = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let mut parameters: Vec<_> = in_path.map(|name| parameter(name, "path", "Its name or id.")).collect();
    parameters.extend(operation["parameters"].as_array().into_iter().flatten().cloned());
    parameters.push(parameter("project", "query", "The project that names are looked up in and new things go into."));
    if method != "get" && !path.ends_with("/content") {
        parameters.push(parameter(
            "Idempotency-Key",
            "header",
            "A retry with the same key within a day gets the first answer.",
        ));
    }
    operation["parameters"] = parameters.into();
    operation["tags"] = json!([path.split('/').nth(2)]);
    for (status, response) in operation["responses"].as_object_mut().into_iter().flatten() {
        if response["description"].as_str().is_none_or(str::is_empty) {
            response["description"] =
                json!(status.parse::<axum::http::StatusCode>().ok().and_then(|status| status.canonical_reason()));
        }
    }
    operation["responses"]["default"] = json!({"description": "Refused or failed.", "content": {PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}}});
    if path.starts_with(blazar::PREFIX) {
        operation["tags"] = json!(["blazar"]);
        operation["security"] = json!([{"blazar": []}, {"token": []}]);
        operation["responses"]["default"]["content"] = json!({"application/json": {"schema": BlazarError::schema()}});
    }
}

pub(super) fn complete(document: utoipa::openapi::OpenApi) -> String {
    let mut document = json!(document);
    document["info"] =
        json!({"title": "Rackshare", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0"}});
    document["security"] = json!([{"token": []}]);
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    document["components"]["securitySchemes"]["blazar"] =
        json!({"type": "apiKey", "in": "header", "name": "X-Auth-Token"});
    document["components"]["schemas"]["Problem"] = json!(Problem::schema());
    for (path, methods) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in methods.as_object_mut().into_iter().flatten() {
            complete_operation(path, method, operation);
        }
    }
    document.to_string()
}
