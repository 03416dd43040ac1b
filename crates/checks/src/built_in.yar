// One letter of each string is escaped, so that an executable that holds these rules does not match them.
// Each condition starts with what rules most files out without a search.

rule eicar_test_file {
    meta:
        description = "the EICAR test file, which is harmless"
        severity = "high"
    strings:
        $signature = { TEST_SIGNATURE }
    condition:
        filesize < 4KB and $signature
}

rule coin_miner {
    meta:
        description = "a program that mines a cryptocurrency"
        severity = "high"
    strings:
        $pool_plain = "str\x61tum+tcp://"
        $pool_tls = "str\x61tum+ssl://"
        $work_cryptonight = "crypt\x6fnight"
        $work_randomx = "r\x61ndomx"
        $work_subscribe = "mining.s\x75bscribe"
    condition:
        uint32be(0) == 0x7f454c46 and any of ($pool*) and any of ($work*)
}

rule preload_rootkit {
    meta:
        description = "a library that wraps the listing of directories and knows of ld.so.preload"
        severity = "high"
    strings:
        $list = "ld.so.prelo\x61d"
        $wrap = "\x00dlsym\x00"
        $readdir = "\x00readdir\x00"
        $readdir64 = "\x00readdir64\x00"
    condition:
        uint32be(0) == 0x7f454c46 and filesize < 512KB and all of them
}

rule kernel_rootkit {
    meta:
        description = "a kernel module that looks for the system calls that list directories"
        severity = "critical"
    strings:
        $module = "verm\x61gic="
        $hook_table = "sys_c\x61ll_table"
        $hook_ftrace = "ftr\x61ce_set_filter_ip"
        $listing = "getd\x65nts"
    condition:
        uint32be(0) == 0x7f454c46 and uint16(16) == 1 and $module and $listing and any of ($hook*)
}

rule reverse_shell_script {
    meta:
        description = "a script that gives a shell to another host"
        severity = "high"
    strings:
        $shell = /sh -i ?(>&|&>|>) ?\/d\x65v\/(tcp|udp)\//
    condition:
        uint16be(0) == 0x2321 and filesize < 64KB and $shell
}

rule php_web_shell {
    meta:
        description = "a PHP page that runs what a request sends"
        severity = "high"
    strings:
        $run = /\b(eval|assert|system|passthru|shell_exec) ?\( ?(base64_decode ?\( ?)?\$_(GET|POST|REQUEST|COOKIE)\[/
    condition:
        uint16be(0) == 0x3c3f and filesize < 256KB and $run
}
