//! What rustls does not tell of a certificate.

use jiff::Timestamp;
use ring::digest;

/// RFC 5929's `tls-server-end-point`: the certificate's hash, by the function that signed it, but
/// never a weaker one than SHA-256. Ed25519 names no function, and so has none.
pub fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    let algorithm = yasna::parse_der(certificate, |reader| {
        reader.read_sequence(|parts| {
            parts.next().read_der()?;
            let algorithm = parts.next().read_sequence(|parts| {
                let algorithm = parts.next().read_oid()?;
                parts.read_optional(|parameters| parameters.read_der()).map(|_| algorithm)
            });
            parts.next().read_der().and(algorithm)
        })
    });
    let function = match algorithm.ok()?.components()[..] {
        [1, 2, 840, 113549, 1, 1, 4 | 5 | 11] | [1, 2, 840, 10045, 4, 3, 2] => &digest::SHA256,
        [1, 2, 840, 113549, 1, 1, 12] | [1, 2, 840, 10045, 4, 3, 3] => &digest::SHA384,
        [1, 2, 840, 113549, 1, 1, 13] | [1, 2, 840, 10045, 4, 3, 4] => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(function, certificate).as_ref().to_vec())
}

/// rustls takes a root for a name and a key, whatever its dates.
pub fn has_expired(certificate: &[u8], now: Timestamp) -> bool {
    let parts = |der: &[u8]| {
        yasna::parse_der(der, |it| it.collect_sequence_of(|part| part.read_der())).ok()
    };
    let not_after = || {
        let signed = parts(parts(certificate)?.first()?)?;
        // The version comes first, unless it is 1.
        let has_version = signed.first()?.first() == Some(&0xa0);
        let time = parts(signed.get(3 + usize::from(has_version))?)?.pop()?;
        // After the tag and the length, RFC 5280 has YYMMDDHHMMSSZ for 1950 to 2049, or four digits of year.
        let text = str::from_utf8(time.get(2..)?).ok()?;
        let century = match text.len() {
            13 if text < "50" => "20",
            13 => "19",
            _ => "",
        };
        Some(format!("{century}{text}"))
    };
    not_after().is_some_and(|end| end < now.strftime("%Y%m%d%H%M%SZ").to_string())
}
