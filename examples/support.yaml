# Settings for support.jsonl: ctxmode replay examples/support.jsonl --config examples/support.yaml --html report.html
budget: 4000
slots:
  - name: account
    pattern: '(?:TA|WS|HT)-[\d-]*\d|KD\d{8}'
  - name: order_id
    pattern: '(?:LY|ZX|TW-)\d{5,}'
  - name: color
    choices: [黑色, 橙色, 蓝色, 墨绿]
  - name: size
    choices: [M, L, XL]
  - name: delivery_day
    choices: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday]
