schema_version: 1
cases:
  - name: takes the secrets out of a file of settings
    given:
      call:
        name: read_file
        result: |
          DB_PASSWORD=LEAK
          url: postgres://app:LEAK@db.example.com/app
          "api_key": "LEAK in quotes"
          Authorization: Bearer LEAK0123456789abcdef
          id AKIALEAK0123456789AB and eyJLEAK01234.LEAK01234.LEAK
          -----BEGIN RSA PRIVATE KEY-----
          LEAK
          -----END RSA PRIVATE KEY-----
          port: 5432
    expect:
      replacement: |
        DB_PASSWORD=[redacted secret]
        url: postgres://app:[redacted password]@db.example.com/app
        "api_key": "[redacted secret]"
        Authorization: Bearer [redacted token]
        id [redacted key] and [redacted token]
        [redacted private key]
        port: 5432
  - name: finds them in text that JSON has escaped
    given:
      call: {name: docs__get, result: '{"text": "a\nghp_LEAK0123456789abcdef\n\"password\": \"LEAK\""}'}
    expect: {replacement: {lacks: LEAK}}
  - name: drops data that holds a secret
    given:
      call: {name: lookup, result: {content: Found one., data: {token: LEAK1234}}}
    expect: {replacement: Found one.}
  - name: leaves ordinary code alone
    given:
      config: {pattern: null}
      call:
        name: read_file
        result: |
          def login(password: str, max_tokens=100000):
              token = sha256(password)
              API_KEY=${API_KEY}
              # See sk-learn-examples-and-more, and the basic authentication-scheme.
    expect: {replacement: null}
