abs: []
