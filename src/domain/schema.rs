/// Gives a type with a hand-written `Deserialize` the OpenAPI schema of a stand-in that derives one.
macro_rules! schema_of {
    ($type:ty as $shape:ty) => {
        impl utoipa::__dev::ComposeSchema for $type {
            fn compose(
                _: Vec<utoipa::openapi::RefOr<utoipa::openapi::Schema>>,
            ) -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                <$shape as utoipa::PartialSchema>::schema()
            }
        }

        impl utoipa::ToSchema for $type {
            fn schemas(all: &mut Vec<(String, utoipa::openapi::RefOr<utoipa::openapi::Schema>)>) {
                <$shape as utoipa::ToSchema>::schemas(all);
            }
        }
    };
}
