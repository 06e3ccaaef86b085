//! The codec and URIs, through the public API.

mod arbitrary;
mod methods;
mod support;

mod agreement;
mod builders;
mod captures;
mod editing;
mod frames;
mod headers;
mod properties;
mod replay;
mod tables;
mod text;
mod uri;
