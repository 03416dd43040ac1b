//! YARA rules, on one file's content at a time.

use crate::inquiry::{finding, plain};
use boreal::compiler::CompilerParams;
use boreal::scanner::ScanParams;
use boreal::{Compiler, Metadata, MetadataValue, Scanner};
use rackshare_findings::{Check, Document, Finding, Gap, Severity};
use sha2::{Digest, Sha256};

pub(crate) const PREFIX: &str = "yara:";

const BUILT_IN: &str = include_str!("built_in.yar");
const SIZE_LIMIT: usize = 16 << 20;

/// The EICAR test file, which is harmless and which every virus scanner reports.
pub fn test_signature() -> Vec<u8> {
    // Backwards, so that no scanner finds it in this source or in the executable.
    let reversed = std::hint::black_box(r"*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\4[PA@%P!O5X");
    reversed.bytes().rev().collect()
}

pub struct Yara(Scanner);

impl Yara {
    /// A file is scanned whole, in memory. An ordinary initramfs must fit.
    pub const FILE_LIMIT: u64 = 256 << 20;

    /// The built-in rules and these, each file in a namespace of its own. An error names the file, the line and the cause.
    pub fn compile(documents: &[Document]) -> Result<Self, String> {
        if documents.iter().map(|document| document.text.len()).sum::<usize>() > SIZE_LIMIT {
            return Err(format!("YARA rules may have at most {} MiB in all", SIZE_LIMIT >> 20));
        }
        let text = BUILT_IN.replace("TEST_SIGNATURE", &hex::encode(test_signature()));
        let built_in = Document { name: "the built-in YARA rules".to_owned(), text };
        let mut compiler = Compiler::new();
        compiler.set_params(CompilerParams::default().disable_includes(true));
        for (index, Document { name, text }) in [&built_in].into_iter().chain(documents).enumerate() {
            let text = text.trim_start_matches('\u{feff}');
            compiler.add_rules_str_in_namespace(text, index.to_string()).map_err(|error| {
                plain(&boreal::compiler::generate_description(&error.to_diagnostic(), name, text).replace('\n', "; "))
            })?;
        }
        let mut scanner = compiler.finalize();
        // What matched is never shown, since it may be a secret.
        scanner.set_scan_params(ScanParams::default().match_max_length(0));
        Ok(Self(scanner))
    }

    /// Changes whenever the rules do, the built-in ones included.
    pub fn digest(documents: &[Document]) -> [u8; 32] {
        let texts = [BUILT_IN].into_iter().chain(documents.iter().map(|document| document.text.as_str()));
        texts.fold(Sha256::new(), |hash, text| hash.chain_update(Sha256::digest(text))).finalize().into()
    }

    /// `path` only names the findings.
    pub fn scan(&self, path: &str, content: &[u8]) -> Result<Vec<Finding>, Gap> {
        let result = self.0.scan_mem(content).map_err(|(error, _)| Gap {
            check: Some(Check::Malware),
            reason: plain(&format!("{path} was not scanned with YARA: {error}")),
        })?;
        let findings = result.rules.iter().map(|rule| {
            let about = match self.meta(rule.metadatas, "description") {
                Some(MetadataValue::Bytes(text)) => format!(": {}", self.text(*text).trim_end_matches('.')),
                _ => String::new(),
            };
            let message = format!("{path} matches the YARA rule {}{about}.", rule.name);
            finding(
                Check::Malware,
                &format!("{PREFIX}{}", rule.name),
                self.severity(rule.metadatas),
                path,
                Some(path),
                &message,
            )
        });
        Ok(findings.collect())
    }

    fn text(&self, symbol: boreal::BytesSymbol) -> String {
        String::from_utf8_lossy(self.0.get_bytes_symbol(symbol)).into_owned()
    }

    fn meta<'m>(&self, metadata: &'m [Metadata], name: &str) -> Option<&'m MetadataValue> {
        metadata.iter().find(|it| self.0.get_string_symbol(it.name).eq_ignore_ascii_case(name)).map(|it| &it.value)
    }

    fn severity(&self, metadata: &[Metadata]) -> Severity {
        match self.meta(metadata, "severity").or_else(|| self.meta(metadata, "score")) {
            Some(MetadataValue::Bytes(word)) => match self.text(*word).to_ascii_lowercase().as_str() {
                "info" | "low" => Severity::Low,
                "medium" => Severity::Medium,
                "critical" => Severity::Critical,
                _ => Severity::High,
            },
            Some(MetadataValue::Integer(..40)) => Severity::Low,
            Some(MetadataValue::Integer(40..70)) => Severity::Medium,
            Some(MetadataValue::Integer(90..)) => Severity::Critical,
            _ => Severity::High,
        }
    }
}
