package api

// MaxDatasets is the most data sets that one session may have.
const MaxDatasets = 16
