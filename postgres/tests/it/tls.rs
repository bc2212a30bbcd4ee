//! libpq's rules for TLS.

use std::fs;

use ctrlrun_testbed::{Postgres, fixture};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, date_time_ymd,
};

use super::{ask, assert_refused};

const IS_ENCRYPTED: &str = "ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";

fn authority(name: &str, until: i32) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.not_after = date_time_ymd(until, 1, 1);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn a_certificate_is_checked_as_far_as_libpq_checks_it() {
    let Some(server) = Postgres::start() else { return };
    let (ours, key) = (authority("ours", 4000), KeyPair::generate().unwrap());
    let leaf = CertificateParams::new(["db.test".to_owned()]).unwrap().signed_by(&key, &ours);
    server.present(&leaf.unwrap().pem(), &key.serialize_pem());
    let home = tempfile::tempdir().unwrap();
    let [right, wrong] =
        [("right", ours), ("wrong", authority("theirs", 4000))].map(|(name, it)| {
            fs::write(home.path().join(name), it.pem()).unwrap();
            home.path().join(name).display().to_string()
        });
    let url = |host: &str, query: &str| {
        format!("postgres://postgres@{host}:{}/postgres?hostaddr=127.0.0.1&{query}", server.port())
    };
    for (host, query, accepted) in [
        ("other.test", "sslmode=prefer".into(), true),
        ("other.test", "sslmode=require".into(), true),
        ("other.test", format!("sslmode=require&sslrootcert={right}"), true),
        ("db.test", format!("sslmode=require&sslrootcert={wrong}"), false),
        ("other.test", format!("sslmode=verify-ca&sslrootcert={right}"), true),
        ("db.test", format!("sslmode=verify-ca&sslrootcert={wrong}"), false),
        ("db.test", format!("sslmode=verify-full&sslrootcert={right}"), true),
        ("other.test", format!("sslmode=verify-full&sslrootcert={right}"), false),
        ("db.test", format!("sslmode=verify-full&sslrootcert={wrong}"), false),
        ("db.test", "sslmode=verify-full".into(), false),
        ("db.test", "sslrootcert=system".into(), false),
    ] {
        let answer = ask(&url(host, &query), &[], IS_ENCRYPTED);
        match accepted {
            true => assert_eq!(answer.as_deref(), Ok("t"), "{host} {query}"),
            false => assert_refused(answer, "TLS failed"),
        }
    }
    let required = url("db.test", "sslmode=require");
    assert_refused(ask(&format!("{required}&sslrootcert=/absent"), &[], "1"), "sslrootcert");
    let locked = home.path().join("key");
    fs::write(&locked, "-----BEGIN ENCRYPTED PRIVATE KEY-----").unwrap();
    let with_key = format!("{required}&sslcert={right}&sslkey={}", locked.display());
    assert_refused(ask(&with_key, &[], "1"), "it is encrypted");
    fs::create_dir(home.path().join(".postgresql")).unwrap();
    fs::copy(wrong, home.path().join(".postgresql/root.crt")).unwrap();
    assert_refused(ask(&required, &[("HOME", home.path().to_str().unwrap())], "1"), "TLS failed");

    let bound = |url: String| ask(&format!("{url}&channel_binding=require"), &[], IS_ENCRYPTED);
    assert_eq!(bound(server.managed_url()).as_deref(), Ok("t"));
    assert_refused(bound(required), "channel_binding=require");
}

#[test]
fn a_version_1_certificate_is_refused_by_name() {
    let Some(server) = Postgres::start() else { return };
    let read =
        |name| fs::read_to_string(fixture(&format!("identity/test-only-{name}.pem"))).unwrap();
    server.present(&read("v1-certificate"), &read("rsa"));
    assert_refused(ask(&server.managed_url(), &[], "1"), "version 1");
}

#[test]
fn a_root_or_a_revocation_list_that_has_expired_vouches_for_nothing() {
    let Some(server) = Postgres::start() else { return };
    let folder = tempfile::tempdir().unwrap();
    for (root_until, list_until, accepted) in
        [(4000, 4000, true), (2001, 4000, false), (4000, 2001, false)]
    {
        let (root, key) = (authority("ours", root_until), KeyPair::generate().unwrap());
        let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &root);
        server.present(&leaf.unwrap().pem(), &key.serialize_pem());
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2000, 1, 1),
            next_update: date_time_ymd(list_until, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: Vec::new(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let mut url = server.url().replace("disable", "verify-full");
        for (name, pem) in
            [("sslrootcert", root.pem()), ("sslcrl", list.signed_by(&root).unwrap().pem().unwrap())]
        {
            fs::write(folder.path().join(name), pem).unwrap();
            url += &format!("&{name}={}", folder.path().join(name).display());
        }
        assert_eq!(ask(&url, &[], "1").is_ok(), accepted, "{root_until} {list_until}");
    }
}
