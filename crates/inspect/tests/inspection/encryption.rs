//! Disks that cryptsetup encrypted.

use crate::making::Shop;
use rackshare_inspect::{BootFiles, Needs};

const PASSPHRASE: &str = "pass phrase, é\n";
const QUICK: &str = "--pbkdf pbkdf2 --pbkdf-force-iterations 1000";
const MODULES: &str = "tree/usr/lib/modules/6.1";

impl Shop {
    /// Its modules for encryption are as in Debian's kernel.
    pub(crate) fn able_to_decrypt(&self) -> &Self {
        let dependencies = "\
kernel/aesni-intel.ko: kernel/cryptd.ko
kernel/cryptd.ko:
kernel/dm-crypt.ko: kernel/dm-mod.ko
kernel/dm-mod.ko:
kernel/ecb.ko:
kernel/loop.ko:
kernel/udp_tunnel.ko:
kernel/wireguard.ko: kernel/udp_tunnel.ko
kernel/xts.ko:
";
        self.write(&format!("{MODULES}/modules.dep"), dependencies).run(&format!(
            "cd {MODULES}; mkdir kernel; cut -d: -f1 modules.dep | xargs touch
            echo kernel/crypto/aes_generic.ko >> modules.builtin"
        ));
        self
    }

    /// Puts `disk` into a container, and returns the passphrase.
    pub(crate) fn encrypt(&self, options: &str) -> &'static str {
        self.write("key", PASSPHRASE).run(&format!(
            "truncate -s +4M disk
            cryptsetup reencrypt -q --disable-locks --force-offline-reencrypt --encrypt --reduce-device-size 4M \
                --key-file key {options} disk"
        ));
        PASSPHRASE
    }

    /// Makes `disk` a container with nothing in it.
    fn container(&self, options: &str) -> &Self {
        self.write("key", PASSPHRASE).run(&format!(
            "rm -f disk; truncate -s 3M disk
            cryptsetup luksFormat -q --disable-locks --offset 4096 --key-file key {QUICK} {options} disk"
        ));
        self
    }

    fn unlocked(&self, passphrase: &str) -> Result<BootFiles, String> {
        self.boot_files_for(&Needs { passphrase: Some(passphrase.into()), ..Needs::default() })
    }

    #[track_caller]
    fn refuses(&self, passphrase: &str, words: &str) {
        let refusal = self.unlocked(passphrase).err().expect("a refusal");
        assert!(refusal.contains(words), "{refusal}");
    }

    /// Changes both copies of the header's JSON, and corrects their checksums.
    fn edit_header(&self, old: &str, new: &str) -> &Self {
        let mut disk = std::fs::read(self.path("disk")).unwrap();
        for copy in disk.chunks_mut(16 << 10).take(2) {
            let json = str::from_utf8(&copy[4096..]).unwrap().trim_end_matches('\0').to_owned();
            assert!(json.contains(old), "{json}");
            copy[4096..].fill(0);
            crate::patch(copy, 4096, json.replace(old, new).as_bytes());
            copy[448..512].fill(0);
            let checksum = ring::digest::digest(&ring::digest::SHA256, copy);
            crate::patch(copy, 448, checksum.as_ref());
        }
        self.write("disk", disk)
    }
}

fn names(files: &BootFiles) -> Vec<&str> {
    files.modules.iter().map(|(name, _)| name.as_str()).collect()
}

#[test]
fn a_container_gives_its_kernel_and_the_key_that_cryptsetup_has() {
    let shop = Shop::linux(&["6.1"]);
    shop.able_to_decrypt();
    for (sector_bytes, options) in [
        (512, "--pbkdf argon2id --pbkdf-force-iterations 4 --pbkdf-memory 1024"),
        (4096, "--pbkdf argon2i --pbkdf-force-iterations 4 --pbkdf-memory 64 --hash sha1"),
        (4096, &format!("{QUICK} --key-size 256 --hash sha512")),
    ] {
        shop.run("rm -f disk; mkfs ext4 disk tree -b 4096");
        let passphrase = shop.encrypt(&format!("--sector-size {sector_bytes} {options}"));
        let files = shop.unlocked(passphrase).unwrap();
        assert!(files.kernel == crate::kernel("6.1"));
        assert_eq!(names(&files), ["cryptd", "aesni_intel", "ecb", "xts", "dm_mod", "dm_crypt", "loop"]);
        shop.run("rm -f dumped; cryptsetup luksDump -q --dump-volume-key --volume-key-file dumped --key-file key disk");
        let key = files.disk_key.unwrap();
        assert_eq!(key.volume_key.0, std::fs::read(shop.path("dumped")).unwrap());
        assert_eq!((key.offset_bytes, key.sector_bytes), (2 << 20, sector_bytes));
    }
}

#[test]
fn the_key_must_fit_the_disk() {
    let shop = Shop::linux(&["6.1"]);
    shop.bare().refuses(PASSPHRASE, "the disk is not a LUKS2 container");
    shop.container("").refuses(PASSPHRASE.trim_end(), "the key does not open the disk");
    assert_eq!(shop.refusal(), "the disk is encrypted, and no key was given for it");
    assert!(shop.system().unwrap().kernel.is_none());
    shop.container("--type luks1").refuses(PASSPHRASE, "LUKS1");
}

#[test]
fn any_keyslot_and_either_copy_of_the_header_opens_it() {
    let shop = Shop::new();
    shop.container("").write("other", "other").run(&format!("cryptsetup luksAddKey {QUICK} -d key disk other"));
    shop.refuses("other", "no Linux kernel");
    shop.run("printf x | dd of=disk bs=1 seek=4100 conv=notrunc status=none");
    shop.refuses(PASSPHRASE, "no Linux kernel");
    shop.run("printf x | dd of=disk bs=1 seek=20500 conv=notrunc status=none");
    shop.refuses(PASSPHRASE, "neither copy matches its checksum");
}

#[test]
fn a_header_that_cannot_be_followed_is_refused() {
    let shop = Shop::new();
    for (old, new, words) in [
        (r#""memory":64"#, r#""memory":1048577"#, "needs 1025 MiB of memory, and 1024 MiB is the most"),
        ("aes-xts-plain64", "aes-cbc-essiv:sha256", "its cipher is aes-cbc-essiv:sha256"),
        (r#""config":{"#, r#""config":{"requirements":{"mandatory":["online-reencrypt"]},"#, "online-reencrypt"),
        (r#""size":"dynamic""#, r#""integrity":{},"size":"dynamic""#, "integrity tags"),
        (r#""size":"dynamic""#, r#""size":"4096""#, "a fixed size"),
        (r#""offset":"2097152""#, r#""offset":"20971520""#, "past the end"),
        (r#""sector_size":512"#, r#""sector_size":0"#, "makes no sense"),
    ] {
        shop.container("--sector-size 512 --pbkdf argon2id --pbkdf-force-iterations 4 --pbkdf-memory 64");
        shop.edit_header(old, new).refuses(PASSPHRASE, words);
    }
}

#[test]
#[ignore = "it derives a key twice in 1 GiB of memory"]
fn the_costliest_keyslot_that_cryptsetup_chooses_opens() {
    let shop = Shop::new();
    shop.container("--pbkdf argon2id --pbkdf-force-iterations 4 --pbkdf-memory 1048576");
    shop.refuses(PASSPHRASE, "no Linux kernel");
}

#[test]
fn modules_for_encryption_come_when_asked_for_or_are_named_as_lacking() {
    let (shop, wireguard) = (Shop::linux(&["6.1"]), Needs { wireguard: true, ..Needs::default() });
    assert!(shop.bare().boot_files_for(&wireguard).err().unwrap().ends_with("lacks the module wireguard"));
    let files = shop.able_to_decrypt().bare().boot_files_for(&wireguard).unwrap();
    assert_eq!(names(&files), ["udp_tunnel", "wireguard"]);
    assert!(files.disk_key.is_none());
    shop.run(&format!("sed -i '/xts\\|loop\\|aesni/d' {MODULES}/modules.dep"));
    shop.refuses(shop.bare().encrypt(QUICK), "lacks the module xts, and the module loop");
}
