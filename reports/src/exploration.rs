//! What the generated histories of a run covered.

/// How far `ctrlrun verify --explore` got. The verdicts are ordinary scenario rows of the report.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exploration {
    /// The seed that gives the same histories again.
    pub seed: u64,
    /// How many histories were played.
    pub histories: u64,
    /// How many steps they had in all.
    pub steps: u64,
    /// The names of the model's transitions that some history took.
    pub reached: Vec<String>,
    /// The names of those that none took, about which a pass says nothing.
    pub never_reached: Vec<String>,
    /// The paths of the scripts that failing histories were saved as.
    pub counterexamples: Vec<String>,
}
