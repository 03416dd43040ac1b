use crate::Exchange;
use rustix::process::Signal;
use std::process::Stdio;

#[test]
fn statements_add_up_and_are_safe_in_a_spreadsheet() {
    let Exchange { site, guest, other, .. } = &Exchange::new();
    guest.refused("credit grant guest 1", "operators");
    guest.refused("credit transfer other 100.5", "100 available");
    assert_eq!(guest.run("credit transfer other 1e3").status.code(), Some(2));
    guest.ok(r#"credit transfer other 12.5 --note =HYPERLINK("x",1)"#);
    site.ok("credit allowance guest 10 --every week");
    site.ok("credit revoke guest 0.5 --note -2+3");
    assert_eq!([&guest.funds()[0], &other.funds()[0]], ["97", "112.5"]);

    let csv = guest.ok("credit statement --csv");
    let lines: Vec<_> = csv.lines().map(|line| line.split_once(',').unwrap().1).collect();
    let expected = [
        "project,kind,amount,balance,other,subject,note,contract",
        "guest,grant,100,100,,,,",
        r#"guest,transfer,-12.5,87.5,other,,"'=HYPERLINK(""x"",1)","#,
        "guest,allowance,10,97.5,,,,",
        "guest,revocation,-0.5,97,,,'-2+3,",
    ];
    assert_eq!(lines, expected);
    assert_eq!(
        site.ok("credit chargeback --csv"),
        "project,opening,granted,transferred,earned,spent,closing\r\nguest,0,109.5,-12.5,0,0,97\r\nother,0,100,12.5,0,0,112.5\r\n"
    );
    assert_eq!(guest.ok("credit statement --csv --to -1d").lines().count(), 1);
    site.assert_sound();
}

#[test]
fn races_and_a_crash_spend_no_credit_twice_and_sell_no_node_twice() {
    let Exchange { mut site, owner, mut guest, mut other } = Exchange::new();
    owner.ok("offer create spare --market open --all --end 2091-01-01 --price 30");
    let book = |n, day| format!("lease create l{n} --nodes 1 --start 2090-01-0{day} --for 1h --max-price 30");
    // One asks for more than it can pay, and the other for more than there is.
    let tries = (1..=6).flat_map(|n| [(&guest, book(n, n)), (&other, book(n, 9))]);
    let tries: Vec<_> = tries
        .map(|(user, line)| user.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        .collect();
    let granted = tries.into_iter().filter_map(|mut child| child.wait().unwrap().success().then_some(())).count();
    site.end(Signal::KILL);
    site.start_again();
    [&mut guest, &mut other].into_iter().for_each(|user| site.follow(user));
    assert_eq!(
        (granted, guest.funds(), other.funds()),
        (5, ["100", "90", "10"].map(Into::into), ["100", "60", "40"].map(Into::into))
    );
    site.assert_sound();
}
