-- ARGV: epoch, node.

check_epoch()
retire(ARGV[2])
save()
