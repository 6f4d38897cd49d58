-- Gives up this node's claims.

check_epoch()
if redis.call('ZSCORE', key('nodes'), node) then retire(node) end
save()
