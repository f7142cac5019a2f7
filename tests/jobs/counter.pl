#!/usr/bin/perl
# Forks at every step, and leaves each child unreaped until the next. A long-lived child adds up the results.
use strict;
use warnings;
use IO::Handle;

STDOUT->autoflush(1);
my $token = sprintf '%08x%08x', rand 2**32, rand 2**32;
my %table = map { $_ => $_ * 7919 % 10007 } 0 .. 49_999;

my $adder = open(my $results, '|-') // die "fork: $!";
if (!$adder) {
    my $total = 0;
    $total += $_ while <STDIN>;
    print "total $total\n";
    exit;
}
$results->autoflush(1);

print "token $token\n";
for my $step (0 .. 49) {
    my $child = fork // die "fork: $!";
    if (!$child) {
        my $sum = 0;
        $sum += $table{ $_ * 50 + $step } for 0 .. 999;
        print {$results} "$sum\n";
        exit $sum % 251;
    }
    select undef, undef, undef, 0.1;
    waitpid($child, 0) == $child or die "waitpid: $!";
    $table{ $step + 1 } += $? >> 8;
    print "step $step $?\n";
}
close $results or die "the adder ended with $?";
print "token $token\n";
