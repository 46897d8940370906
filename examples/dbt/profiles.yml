shop:
  target: local
  outputs:
    local:
      type: streamer
      home: "{{ env_var('STREAMER_HOME', 'lake') }}"
      schema: shop
