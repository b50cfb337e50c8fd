# @package _global_
agent:
  shield_margin: 0.3 # frames rarely repeat, so a danger averages several neighbours and is rarely near 1
  penalty: 0.3
  refresh: 1
