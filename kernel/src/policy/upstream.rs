//! An entry's `upstream`: which server may carry the action out.

use std::path::Path;

use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{
    json::Digest,
    yaml::{self, Kind, Node, Problem, quote},
};

/// What the last observation of an upstream has to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin {
    /// The certificates that will do: those listed, or else those in the files. Empty for any.
    pub certificates: Vec<Digest>,
    /// Whether they come from the files.
    pub is_by_file: bool,
    /// The digest of the tool's advertised entry.
    pub tool: Option<Digest>,
}

/// Checks the section. None if it pins nothing.
pub(super) fn pin(node: &Node) -> Result<Option<Pin>, Problem> {
    let fields =
        node.fields("upstream", &["tls_cert_sha256", "tool_schema_sha256", "tls_cert_file"])?;
    let listed = one_or_many(fields.get("tls_cert_sha256"))
        .iter()
        .map(|node| digest(node, "tls_cert_sha256"))
        .collect::<Result<Vec<_>, _>>()?;
    let tool = fields.nullable("tool_schema_sha256");
    let tool = tool.map(|node| digest(node, "tool_schema_sha256")).transpose()?;
    let files = one_or_many(fields.get("tls_cert_file")).iter();
    let filed = files.map(|file| certificates(file, &listed)).collect::<Result<Vec<_>, _>>()?;
    let is_by_file = listed.is_empty() && !filed.is_empty();
    let certificates = if is_by_file { filed.concat() } else { listed };
    let pins_something = !certificates.is_empty() || tool.is_some();
    Ok(pins_something.then_some(Pin { certificates, is_by_file, tool }))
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

fn certificates(node: &Node, listed: &[Digest]) -> Result<Vec<Digest>, Problem> {
    let path = node.non_empty("tls_cert_file")?;
    let fault = |cause: &str| node.problem(format!("the file {} {cause}", quote(path)));
    let pem = yaml::read_bounded(Path::new(path)).map_err(|problem| {
        fault(&problem.cause).hint("a relative path starts at the working directory")
    })?;
    let found = CertificateDer::pem_slice_iter(&pem).flatten().map(|der| Digest::of(&der));
    let found: Vec<_> = found.collect();
    let first = found.first().ok_or_else(|| fault("holds no PEM certificate"))?;
    if !listed.is_empty() && !found.iter().any(|digest| listed.contains(digest)) {
        return Err(fault("holds no certificate that `tls_cert_sha256` lists")
            .hint(format!("its first certificate is {first}")));
    }
    Ok(found)
}
