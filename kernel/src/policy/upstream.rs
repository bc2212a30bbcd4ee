//! An entry's `upstream`: which server may carry the action out.
//!
//! This kernel observes no upstream, so all it needs to know is whether there is a pin.

use std::path::Path;

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    json::Digest,
    yaml::{self, Kind, Node, Problem, quote},
};

/// Checks the section, and says whether it pins anything.
pub(super) fn is_pinned(node: &Node) -> Result<bool, Problem> {
    let fields =
        node.fields("upstream", &["tls_cert_sha256", "tool_schema_sha256", "tls_cert_file"])?;
    let digests = one_or_many(fields.get("tls_cert_sha256"))
        .iter()
        .map(|node| digest(node, "tls_cert_sha256"))
        .collect::<Result<Vec<_>, _>>()?;
    let schema = fields.nullable("tool_schema_sha256");
    schema.map(|node| digest(node, "tool_schema_sha256")).transpose()?;
    let files = one_or_many(fields.get("tls_cert_file"));
    files.iter().try_for_each(|file| check_certificates(file, &digests))?;
    Ok(!digests.is_empty() || schema.is_some() || !files.is_empty())
}

fn one_or_many(node: Option<&Node>) -> &[Node] {
    match node {
        Some(Node { kind: Kind::List(items), .. }) => items,
        Some(node) => std::slice::from_ref(node),
        None => &[],
    }
}

fn digest(node: &Node, what: &str) -> Result<Digest, Problem> {
    node.text(what)?.parse().map_err(|_| node.not(what, "`sha256:` and 64 lowercase hex digits"))
}

fn check_certificates(node: &Node, digests: &[Digest]) -> Result<(), Problem> {
    let path = node.non_empty("tls_cert_file")?;
    let fault = |cause: &str| node.problem(format!("the file {} {cause}", quote(path)));
    let pem = yaml::read_bounded(Path::new(path)).map_err(|problem| {
        fault(&problem.cause).hint("a relative path starts at the working directory")
    })?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    if certificates.is_empty() {
        return Err(fault("holds no PEM certificate"));
    }
    if !digests.is_empty() && !certificates.iter().any(|der| digests.contains(&Digest::of(der))) {
        return Err(fault("holds no certificate that `tls_cert_sha256` lists")
            .hint(format!("its first certificate is {}", Digest::of(&certificates[0]))));
    }
    Ok(())
}
