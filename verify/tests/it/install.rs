//! What `cargo install --git` needs of the repository.

use std::process::Command;

use serde_json::Value;

fn binaries(manifest: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--offline", "--format-version", "1", "--manifest-path"])
        .arg(format!("{}/../{manifest}", env!("CARGO_MANIFEST_DIR")))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    packages
        .iter()
        .flat_map(|package| package["targets"].as_array().unwrap())
        .filter(|target| target["kind"][0] == "bin")
        .map(|target| target["name"].as_str().unwrap().to_owned())
        .collect()
}

/// Cargo searches every manifest, inside the workspace or not, and refuses to choose between binaries.
#[test]
fn the_repository_has_one_binary() {
    let found = ["Cargo.toml", "kernel/loom/Cargo.toml", "fuzz/Cargo.toml"].map(binaries).concat();
    assert_eq!(found, ["ctrlrun"]);
}
