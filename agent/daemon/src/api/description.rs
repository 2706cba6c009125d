//! The OpenAPI description: the routes' own, with what is true of them all.

use std::collections::BTreeMap;

use utoipa::{
    OpenApi,
    openapi::{
        self, ContentBuilder, Ref, RefOr, ResponseBuilder, Schema,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

#[derive(OpenApi)]
#[openapi(
    info(title = "sord", description = "Ask a pool for bids, take one, and follow the job."),
    components(schemas(super::schema::Problem)),
    security(("token" = []))
)]
struct Heading;

pub fn description() -> openapi::OpenApi {
    let mut description = Heading::openapi().merge_from(super::routes().into_openapi());
    let components = description.components.get_or_insert_default();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    components.add_security_scheme("token", bearer);
    mend_optional_parts(&mut components.schemas);

    let problem = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
    let failure = ResponseBuilder::new()
        .description("It failed.")
        .content("application/json", problem)
        .build();
    for operation in operations(&mut description) {
        operation.responses.responses.insert("default".into(), failure.clone().into());
    }
    description
}

fn operations(description: &mut openapi::OpenApi) -> impl Iterator<Item = &mut Operation> {
    let items = description.paths.paths.values_mut();
    items.flat_map(|it| [&mut it.get, &mut it.post, &mut it.put, &mut it.delete]).flatten()
}

/// utoipa describes a flattened `Option` as its content or null, and an object that lacks the part
/// is neither. It becomes that content's fields, with none of them required.
fn mend_optional_parts(schemas: &mut BTreeMap<String, RefOr<Schema>>) {
    let originals = schemas.clone();
    let fields_of = |choice: &RefOr<Schema>| {
        let RefOr::Ref(name) = choice else { return None };
        match originals.get(name.ref_location.rsplit('/').next()?)? {
            RefOr::T(Schema::Object(fields)) => Some(fields.clone()),
            _ => None,
        }
    };
    for schema in schemas.values_mut() {
        let RefOr::T(Schema::AllOf(whole)) = schema else { continue };
        for part in &mut whole.items {
            if let RefOr::T(Schema::OneOf(choices)) = part
                && let Some(mut fields) = choices.items.iter().find_map(fields_of)
            {
                fields.required.clear();
                *part = fields.into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn no_two_operations_have_one_id() {
        let mut seen = BTreeSet::new();
        for operation in operations(&mut description()) {
            assert!(seen.insert(operation.operation_id.clone()), "{:?}", operation.operation_id);
        }
    }
}
