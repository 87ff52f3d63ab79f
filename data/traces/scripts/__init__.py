"""Import batch scripts: find them (`finding`), read each (`script`), and list their jobs in order (`jobs`)."""
